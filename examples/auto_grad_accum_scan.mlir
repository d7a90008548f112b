// Gradient accumulation in lax.scan, with partitioning left to XLA.
module @jit_body attributes {mhlo.num_partitions = 8 : i32, mhlo.num_replicas = 1 : i32} {
  sdy.mesh @mesh = <["data"=8]> {stablehlo.mesh = {axes = [{name = "data", size = 8 : i64}]}}
  func.func public @main(%arg0: tensor<14336x4096xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {}]>}, %arg1: tensor<4096x14336xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {}]>}, %arg2: tensor<4096xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}]>}, %arg3: tensor<4096x14336xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {}]>}, %arg4: tensor<4x16x4096x4096xbf16> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"data"}, {}, {}]>}, %arg5: tensor<4x16x4096x4096xbf16> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"data"}, {}, {}]>}) -> (tensor<f32> {jax.result_info = "result[0]", sdy.sharding = #sdy.sharding<@mesh, []>}, tensor<14336x4096xf32> {jax.result_info = "result[1]['down']", sdy.sharding = #sdy.sharding<@mesh, [{}, {}]>}, tensor<4096x14336xf32> {jax.result_info = "result[1]['gate']", sdy.sharding = #sdy.sharding<@mesh, [{}, {}]>}, tensor<4096xf32> {jax.result_info = "result[1]['norm']", sdy.sharding = #sdy.sharding<@mesh, [{}]>}, tensor<4096x14336xf32> {jax.result_info = "result[1]['up']", sdy.sharding = #sdy.sharding<@mesh, [{}, {}]>}) {
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<14336x4096xf32>
    %cst_0 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %1 = stablehlo.broadcast_in_dim %cst_0, dims = [] : (tensor<f32>) -> tensor<4096x14336xf32>
    %cst_1 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %2 = stablehlo.broadcast_in_dim %cst_1, dims = [] : (tensor<f32>) -> tensor<4096xf32>
    %cst_2 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %3 = stablehlo.broadcast_in_dim %cst_2, dims = [] : (tensor<f32>) -> tensor<4096x14336xf32>
    %cst_3 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %c = stablehlo.constant dense<0> : tensor<i32>
    %4:12 = stablehlo.while(%iterArg = %arg4, %iterArg_4 = %arg5, %iterArg_5 = %arg0, %iterArg_6 = %arg1, %iterArg_7 = %arg2, %iterArg_8 = %arg3, %iterArg_9 = %c, %iterArg_10 = %cst_3, %iterArg_11 = %0, %iterArg_12 = %1, %iterArg_13 = %2, %iterArg_14 = %3) : tensor<4x16x4096x4096xbf16>, tensor<4x16x4096x4096xbf16>, tensor<14336x4096xf32>, tensor<4096x14336xf32>, tensor<4096xf32>, tensor<4096x14336xf32>, tensor<i32>, tensor<f32>, tensor<14336x4096xf32>, tensor<4096x14336xf32>, tensor<4096xf32>, tensor<4096x14336xf32>
    cond {
      %c_15 = stablehlo.constant dense<4> : tensor<i32>
      %5 = stablehlo.compare LT, %iterArg_9, %c_15, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %5 : tensor<i1>
    } do {
      %5 = func.call @dynamic_index_in_dim(%iterArg, %iterArg_9) : (tensor<4x16x4096x4096xbf16>, tensor<i32>) -> tensor<16x4096x4096xbf16>
      %6 = func.call @dynamic_index_in_dim(%iterArg_4, %iterArg_9) : (tensor<4x16x4096x4096xbf16>, tensor<i32>) -> tensor<16x4096x4096xbf16>
      %7 = stablehlo.convert %iterArg_5 : (tensor<14336x4096xf32>) -> tensor<14336x4096xbf16>
      %8 = stablehlo.convert %iterArg_6 : (tensor<4096x14336xf32>) -> tensor<4096x14336xbf16>
      %9 = stablehlo.convert %iterArg_7 : (tensor<4096xf32>) -> tensor<4096xbf16>
      %10 = stablehlo.convert %iterArg_8 : (tensor<4096x14336xf32>) -> tensor<4096x14336xbf16>
      %11 = stablehlo.convert %5 : (tensor<16x4096x4096xbf16>) -> tensor<16x4096x4096xf32>
      %12 = stablehlo.multiply %11, %11 : tensor<16x4096x4096xf32>
      %cst_15 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
      %13 = stablehlo.reduce(%12 init: %cst_15) applies stablehlo.add across dimensions = [2] : (tensor<16x4096x4096xf32>, tensor<f32>) -> tensor<16x4096xf32>
      %14 = stablehlo.broadcast_in_dim %13, dims = [0, 1] : (tensor<16x4096xf32>) -> tensor<16x4096x1xf32>
      %cst_16 = stablehlo.constant dense<4.096000e+03> : tensor<f32>
      %15 = stablehlo.broadcast_in_dim %cst_16, dims = [] : (tensor<f32>) -> tensor<16x4096x1xf32>
      %16 = stablehlo.divide %14, %15 : tensor<16x4096x1xf32>
      %cst_17 = stablehlo.constant dense<9.99999974E-6> : tensor<f32>
      %17 = stablehlo.broadcast_in_dim %cst_17, dims = [] : (tensor<f32>) -> tensor<16x4096x1xf32>
      %18 = stablehlo.add %16, %17 : tensor<16x4096x1xf32>
      %19 = stablehlo.rsqrt %18 : tensor<16x4096x1xf32>
      %20 = stablehlo.broadcast_in_dim %19, dims = [0, 1, 2] : (tensor<16x4096x1xf32>) -> tensor<16x4096x4096xf32>
      %21 = stablehlo.multiply %11, %20 : tensor<16x4096x4096xf32>
      %22 = stablehlo.convert %9 : (tensor<4096xbf16>) -> tensor<4096xf32>
      %23 = stablehlo.broadcast_in_dim %22, dims = [2] : (tensor<4096xf32>) -> tensor<1x1x4096xf32>
      %24 = stablehlo.broadcast_in_dim %23, dims = [0, 1, 2] : (tensor<1x1x4096xf32>) -> tensor<16x4096x4096xf32>
      %25 = stablehlo.multiply %21, %24 : tensor<16x4096x4096xf32>
      %26 = stablehlo.convert %25 : (tensor<16x4096x4096xf32>) -> tensor<16x4096x4096xbf16>
      %27 = stablehlo.dot_general %26, %8, contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT] : (tensor<16x4096x4096xbf16>, tensor<4096x14336xbf16>) -> tensor<16x4096x14336xbf16>
      %28:3 = func.call @silu(%27) : (tensor<16x4096x14336xbf16>) -> (tensor<16x4096x14336xbf16>, tensor<16x4096x14336xbf16>, tensor<16x4096x14336xbf16>)
      %29 = stablehlo.dot_general %26, %10, contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT] : (tensor<16x4096x4096xbf16>, tensor<4096x14336xbf16>) -> tensor<16x4096x14336xbf16>
      %30 = stablehlo.multiply %28#0, %29 : tensor<16x4096x14336xbf16>
      %31 = stablehlo.dot_general %30, %7, contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT] : (tensor<16x4096x14336xbf16>, tensor<14336x4096xbf16>) -> tensor<16x4096x4096xbf16>
      %32 = stablehlo.add %5, %31 : tensor<16x4096x4096xbf16>
      %33 = stablehlo.subtract %32, %6 : tensor<16x4096x4096xbf16>
      %34 = stablehlo.convert %33 : (tensor<16x4096x4096xbf16>) -> tensor<16x4096x4096xf32>
      %35 = chlo.square %34 : tensor<16x4096x4096xf32> -> tensor<16x4096x4096xf32>
      %cst_18 = stablehlo.constant dense<2.000000e+00> : tensor<f32>
      %36 = stablehlo.broadcast_in_dim %cst_18, dims = [] : (tensor<f32>) -> tensor<16x4096x4096xf32>
      %37 = stablehlo.multiply %36, %34 : tensor<16x4096x4096xf32>
      %cst_19 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
      %38 = stablehlo.reduce(%35 init: %cst_19) applies stablehlo.add across dimensions = [0, 1, 2] : (tensor<16x4096x4096xf32>, tensor<f32>) -> tensor<f32>
      %cst_20 = stablehlo.constant dense<0x4D800000> : tensor<f32>
      %39 = stablehlo.divide %38, %cst_20 : tensor<f32>
      %cst_21 = stablehlo.constant dense<1.000000e+00> : tensor<f32>
      %cst_22 = stablehlo.constant dense<0x4D800000> : tensor<f32>
      %40 = stablehlo.divide %cst_21, %cst_22 : tensor<f32>
      %41 = stablehlo.broadcast_in_dim %40, dims = [] : (tensor<f32>) -> tensor<16x4096x4096xf32>
      %42 = stablehlo.multiply %41, %37 : tensor<16x4096x4096xf32>
      %43 = stablehlo.convert %42 : (tensor<16x4096x4096xf32>) -> tensor<16x4096x4096xbf16>
      %44 = stablehlo.dot_general %43, %30, contracting_dims = [0, 1] x [0, 1], precision = [DEFAULT, DEFAULT] : (tensor<16x4096x4096xbf16>, tensor<16x4096x14336xbf16>) -> tensor<4096x14336xbf16>
      %45 = stablehlo.transpose %44, dims = [1, 0] : (tensor<4096x14336xbf16>) -> tensor<14336x4096xbf16>
      %46 = stablehlo.dot_general %43, %7, contracting_dims = [2] x [1], precision = [DEFAULT, DEFAULT] : (tensor<16x4096x4096xbf16>, tensor<14336x4096xbf16>) -> tensor<16x4096x14336xbf16>
      %47 = stablehlo.multiply %28#0, %46 : tensor<16x4096x14336xbf16>
      %48 = stablehlo.multiply %46, %29 : tensor<16x4096x14336xbf16>
      %49 = stablehlo.dot_general %47, %26, contracting_dims = [0, 1] x [0, 1], precision = [DEFAULT, DEFAULT] : (tensor<16x4096x14336xbf16>, tensor<16x4096x4096xbf16>) -> tensor<14336x4096xbf16>
      %50 = stablehlo.transpose %49, dims = [1, 0] : (tensor<14336x4096xbf16>) -> tensor<4096x14336xbf16>
      %51 = stablehlo.dot_general %47, %10, contracting_dims = [2] x [1], precision = [DEFAULT, DEFAULT] : (tensor<16x4096x14336xbf16>, tensor<4096x14336xbf16>) -> tensor<16x4096x4096xbf16>
      %52 = func.call @silu_0(%28#1, %28#2, %27, %48) : (tensor<16x4096x14336xbf16>, tensor<16x4096x14336xbf16>, tensor<16x4096x14336xbf16>, tensor<16x4096x14336xbf16>) -> tensor<16x4096x14336xbf16>
      %53 = stablehlo.dot_general %52, %26, contracting_dims = [0, 1] x [0, 1], precision = [DEFAULT, DEFAULT] : (tensor<16x4096x14336xbf16>, tensor<16x4096x4096xbf16>) -> tensor<14336x4096xbf16>
      %54 = stablehlo.transpose %53, dims = [1, 0] : (tensor<14336x4096xbf16>) -> tensor<4096x14336xbf16>
      %55 = stablehlo.dot_general %52, %8, contracting_dims = [2] x [1], precision = [DEFAULT, DEFAULT] : (tensor<16x4096x14336xbf16>, tensor<4096x14336xbf16>) -> tensor<16x4096x4096xbf16>
      %56 = stablehlo.add %51, %55 : tensor<16x4096x4096xbf16>
      %57 = stablehlo.convert %56 : (tensor<16x4096x4096xbf16>) -> tensor<16x4096x4096xf32>
      %58 = stablehlo.multiply %21, %57 : tensor<16x4096x4096xf32>
      %cst_23 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
      %59 = stablehlo.reduce(%58 init: %cst_23) applies stablehlo.add across dimensions = [0, 1] : (tensor<16x4096x4096xf32>, tensor<f32>) -> tensor<4096xf32>
      %60 = stablehlo.reshape %59 : (tensor<4096xf32>) -> tensor<1x1x4096xf32>
      %61 = stablehlo.reshape %60 : (tensor<1x1x4096xf32>) -> tensor<4096xf32>
      %62 = stablehlo.convert %61 : (tensor<4096xf32>) -> tensor<4096xbf16>
      %63 = stablehlo.convert %50 : (tensor<4096x14336xbf16>) -> tensor<4096x14336xf32>
      %64 = stablehlo.convert %62 : (tensor<4096xbf16>) -> tensor<4096xf32>
      %65 = stablehlo.convert %54 : (tensor<4096x14336xbf16>) -> tensor<4096x14336xf32>
      %66 = stablehlo.convert %45 : (tensor<14336x4096xbf16>) -> tensor<14336x4096xf32>
      %cst_24 = stablehlo.constant dense<4.000000e+00> : tensor<f32>
      %67 = stablehlo.divide %39, %cst_24 : tensor<f32>
      %68 = stablehlo.add %iterArg_10, %67 : tensor<f32>
      %cst_25 = stablehlo.constant dense<4.000000e+00> : tensor<f32>
      %69 = stablehlo.broadcast_in_dim %cst_25, dims = [] : (tensor<f32>) -> tensor<14336x4096xf32>
      %70 = stablehlo.divide %66, %69 : tensor<14336x4096xf32>
      %71 = stablehlo.add %iterArg_11, %70 : tensor<14336x4096xf32>
      %cst_26 = stablehlo.constant dense<4.000000e+00> : tensor<f32>
      %72 = stablehlo.broadcast_in_dim %cst_26, dims = [] : (tensor<f32>) -> tensor<4096x14336xf32>
      %73 = stablehlo.divide %65, %72 : tensor<4096x14336xf32>
      %74 = stablehlo.add %iterArg_12, %73 : tensor<4096x14336xf32>
      %cst_27 = stablehlo.constant dense<4.000000e+00> : tensor<f32>
      %75 = stablehlo.broadcast_in_dim %cst_27, dims = [] : (tensor<f32>) -> tensor<4096xf32>
      %76 = stablehlo.divide %64, %75 : tensor<4096xf32>
      %77 = stablehlo.add %iterArg_13, %76 : tensor<4096xf32>
      %cst_28 = stablehlo.constant dense<4.000000e+00> : tensor<f32>
      %78 = stablehlo.broadcast_in_dim %cst_28, dims = [] : (tensor<f32>) -> tensor<4096x14336xf32>
      %79 = stablehlo.divide %63, %78 : tensor<4096x14336xf32>
      %80 = stablehlo.add %iterArg_14, %79 : tensor<4096x14336xf32>
      %c_29 = stablehlo.constant dense<1> : tensor<i32>
      %81 = stablehlo.add %iterArg_9, %c_29 : tensor<i32>
      stablehlo.return %iterArg, %iterArg_4, %iterArg_5, %iterArg_6, %iterArg_7, %iterArg_8, %81, %68, %71, %74, %77, %80 : tensor<4x16x4096x4096xbf16>, tensor<4x16x4096x4096xbf16>, tensor<14336x4096xf32>, tensor<4096x14336xf32>, tensor<4096xf32>, tensor<4096x14336xf32>, tensor<i32>, tensor<f32>, tensor<14336x4096xf32>, tensor<4096x14336xf32>, tensor<4096xf32>, tensor<4096x14336xf32>
    }
    return %4#7, %4#8, %4#9, %4#10, %4#11 : tensor<f32>, tensor<14336x4096xf32>, tensor<4096x14336xf32>, tensor<4096xf32>, tensor<4096x14336xf32>
  }
  func.func private @dynamic_index_in_dim(%arg0: tensor<4x16x4096x4096xbf16>, %arg1: tensor<i32>) -> tensor<16x4096x4096xbf16> {
    %c = stablehlo.constant dense<0> : tensor<i32>
    %c_0 = stablehlo.constant dense<0> : tensor<i32>
    %c_1 = stablehlo.constant dense<0> : tensor<i32>
    %0 = stablehlo.dynamic_slice %arg0, %arg1, %c, %c_0, %c_1, sizes = [1, 16, 4096, 4096] : (tensor<4x16x4096x4096xbf16>, tensor<i32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x16x4096x4096xbf16>
    %1 = stablehlo.reshape %0 : (tensor<1x16x4096x4096xbf16>) -> tensor<16x4096x4096xbf16>
    return %1 : tensor<16x4096x4096xbf16>
  }
  func.func private @silu(%arg0: tensor<16x4096x14336xbf16>) -> (tensor<16x4096x14336xbf16>, tensor<16x4096x14336xbf16>, tensor<16x4096x14336xbf16>) {
    %cst = stablehlo.constant dense<1.000000e+00> : tensor<bf16>
    %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<bf16>) -> tensor<16x4096x14336xbf16>
    %1 = stablehlo.negate %arg0 : tensor<16x4096x14336xbf16>
    %2 = stablehlo.exponential %1 : tensor<16x4096x14336xbf16>
    %3 = stablehlo.add %0, %2 : tensor<16x4096x14336xbf16>
    %4 = stablehlo.divide %0, %3 : tensor<16x4096x14336xbf16>
    %cst_0 = stablehlo.constant dense<1.000000e+00> : tensor<bf16>
    %5 = stablehlo.broadcast_in_dim %cst_0, dims = [] : (tensor<bf16>) -> tensor<16x4096x14336xbf16>
    %6 = stablehlo.subtract %5, %4 : tensor<16x4096x14336xbf16>
    %7 = stablehlo.multiply %4, %6 : tensor<16x4096x14336xbf16>
    %8 = stablehlo.multiply %arg0, %4 : tensor<16x4096x14336xbf16>
    return %8, %7, %4 : tensor<16x4096x14336xbf16>, tensor<16x4096x14336xbf16>, tensor<16x4096x14336xbf16>
  }
  func.func private @silu_0(%arg0: tensor<16x4096x14336xbf16>, %arg1: tensor<16x4096x14336xbf16>, %arg2: tensor<16x4096x14336xbf16>, %arg3: tensor<16x4096x14336xbf16>) -> tensor<16x4096x14336xbf16> {
    %0 = stablehlo.multiply %arg2, %arg3 : tensor<16x4096x14336xbf16>
    %1 = stablehlo.multiply %arg3, %arg1 : tensor<16x4096x14336xbf16>
    %2 = stablehlo.multiply %0, %arg0 : tensor<16x4096x14336xbf16>
    %3 = stablehlo.add %1, %2 : tensor<16x4096x14336xbf16>
    return %3 : tensor<16x4096x14336xbf16>
  }
}
