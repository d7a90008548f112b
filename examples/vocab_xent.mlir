// A loss that gathers vocabulary-sharded logits before it reduces them.
module @jit_body attributes {mhlo.num_partitions = 8 : i32, mhlo.num_replicas = 1 : i32} {
  sdy.mesh @mesh = <["model"=8]> {stablehlo.mesh = {axes = [{name = "model", size = 8 : i64}]}}
  sdy.mesh @mesh_0 = <["model"=8]> {stablehlo.mesh = {axes = [{name = "model", size = 8 : i64}]}}
  func.func public @main(%arg0: tensor<2x4096x4096xbf16> {sdy.sharding = #sdy.sharding<@mesh, [{}, {}, {}]>}, %arg1: tensor<4096x128256xbf16> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"model"}]>}, %arg2: tensor<2x4096xi32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {}]>}) -> (tensor<f32> {jax.result_info = "result"}) {
    %0 = sdy.manual_computation(%arg0, %arg1, %arg2) in_shardings=[<@mesh, [{}, {}, {}]>, <@mesh, [{}, {"model"}]>, <@mesh, [{}, {}]>] out_shardings=[<@mesh, []>] manual_axes={"model"} (%arg3: tensor<2x4096x4096xbf16>, %arg4: tensor<4096x16032xbf16>, %arg5: tensor<2x4096xi32>) {
      %1 = stablehlo.dot_general %arg3, %arg4, contracting_dims = [2] x [0], precision = [DEFAULT, DEFAULT] : (tensor<2x4096x4096xbf16>, tensor<4096x16032xbf16>) -> tensor<2x4096x16032xbf16>
      %2 = "stablehlo.all_gather"(%1) <{all_gather_dim = 2 : i64, channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, replica_groups = #stablehlo.replica_group_mesh_axes<mesh = @mesh_0, axes = [#stablehlo.axis_ref<name = "model">]>, use_global_device_ids}> : (tensor<2x4096x16032xbf16>) -> tensor<2x4096x128256xbf16>
      %3 = stablehlo.convert %2 : (tensor<2x4096x128256xbf16>) -> tensor<2x4096x128256xf32>
      %4 = stablehlo.broadcast_in_dim %arg5, dims = [0, 1] : (tensor<2x4096xi32>) -> tensor<2x4096x1xi32>
      %5 = func.call @take_along_axis(%3, %4) : (tensor<2x4096x128256xf32>, tensor<2x4096x1xi32>) -> tensor<2x4096x1xf32>
      %6 = stablehlo.reshape %5 : (tensor<2x4096x1xf32>) -> tensor<2x4096xf32>
      %cst = stablehlo.constant dense<0xFF800000> : tensor<f32>
      %7 = stablehlo.reduce(%3 init: %cst) applies stablehlo.maximum across dimensions = [2] : (tensor<2x4096x128256xf32>, tensor<f32>) -> tensor<2x4096xf32>
      %cst_0 = stablehlo.constant dense<0xFF800000> : tensor<f32>
      %8 = stablehlo.broadcast_in_dim %cst_0, dims = [] : (tensor<f32>) -> tensor<2x4096xf32>
      %9 = stablehlo.maximum %8, %7 : tensor<2x4096xf32>
      %10 = stablehlo.is_finite %9 : (tensor<2x4096xf32>) -> tensor<2x4096xi1>
      %cst_1 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
      %11 = stablehlo.broadcast_in_dim %cst_1, dims = [] : (tensor<f32>) -> tensor<2x4096xf32>
      %12 = stablehlo.select %10, %9, %11 : tensor<2x4096xi1>, tensor<2x4096xf32>
      %13 = stablehlo.broadcast_in_dim %12, dims = [0, 1] : (tensor<2x4096xf32>) -> tensor<2x4096x1xf32>
      %14 = stablehlo.broadcast_in_dim %13, dims = [0, 1, 2] : (tensor<2x4096x1xf32>) -> tensor<2x4096x128256xf32>
      %15 = stablehlo.subtract %3, %14 : tensor<2x4096x128256xf32>
      %16 = stablehlo.exponential %15 : tensor<2x4096x128256xf32>
      %cst_2 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
      %17 = stablehlo.reduce(%16 init: %cst_2) applies stablehlo.add across dimensions = [2] : (tensor<2x4096x128256xf32>, tensor<f32>) -> tensor<2x4096xf32>
      %18 = stablehlo.abs %17 : tensor<2x4096xf32>
      %19 = stablehlo.log %18 : tensor<2x4096xf32>
      %20 = stablehlo.add %19, %12 : tensor<2x4096xf32>
      %21 = stablehlo.subtract %20, %6 : tensor<2x4096xf32>
      %cst_3 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
      %22 = stablehlo.reduce(%21 init: %cst_3) applies stablehlo.add across dimensions = [0, 1] : (tensor<2x4096xf32>, tensor<f32>) -> tensor<f32>
      %cst_4 = stablehlo.constant dense<8.192000e+03> : tensor<f32>
      %23 = stablehlo.divide %22, %cst_4 : tensor<f32>
      sdy.return %23 : tensor<f32>
    } : (tensor<2x4096x4096xbf16>, tensor<4096x128256xbf16>, tensor<2x4096xi32>) -> tensor<f32>
    return %0 : tensor<f32>
  }
  func.func private @take_along_axis(%arg0: tensor<2x4096x128256xf32>, %arg1: tensor<2x4096x1xi32>) -> tensor<2x4096x1xf32> {
    %c = stablehlo.constant dense<0> : tensor<i32>
    %0 = stablehlo.broadcast_in_dim %c, dims = [] : (tensor<i32>) -> tensor<2x4096x1xi32>
    %1 = stablehlo.compare LT, %arg1, %0, SIGNED : (tensor<2x4096x1xi32>, tensor<2x4096x1xi32>) -> tensor<2x4096x1xi1>
    %c_0 = stablehlo.constant dense<128256> : tensor<i32>
    %2 = stablehlo.broadcast_in_dim %c_0, dims = [] : (tensor<i32>) -> tensor<2x4096x1xi32>
    %3 = stablehlo.add %arg1, %2 : tensor<2x4096x1xi32>
    %4 = stablehlo.select %1, %3, %arg1 : tensor<2x4096x1xi1>, tensor<2x4096x1xi32>
    %5 = stablehlo.reshape %4 : (tensor<2x4096x1xi32>) -> tensor<2x4096x1x1xi32>
    %c_1 = stablehlo.constant dense<128255> : tensor<1xi32>
    %c_2 = stablehlo.constant dense<0> : tensor<i32>
    %6 = stablehlo.broadcast_in_dim %c_2, dims = [] : (tensor<i32>) -> tensor<2x4096x1x1xi32>
    %7 = stablehlo.compare GE, %5, %6, SIGNED : (tensor<2x4096x1x1xi32>, tensor<2x4096x1x1xi32>) -> tensor<2x4096x1x1xi1>
    %8 = stablehlo.broadcast_in_dim %c_1, dims = [3] : (tensor<1xi32>) -> tensor<1x1x1x1xi32>
    %9 = stablehlo.broadcast_in_dim %8, dims = [0, 1, 2, 3] : (tensor<1x1x1x1xi32>) -> tensor<2x4096x1x1xi32>
    %10 = stablehlo.compare LE, %5, %9, SIGNED : (tensor<2x4096x1x1xi32>, tensor<2x4096x1x1xi32>) -> tensor<2x4096x1x1xi1>
    %11 = stablehlo.and %7, %10 : tensor<2x4096x1x1xi1>
    %12 = stablehlo.reshape %11 : (tensor<2x4096x1x1xi1>) -> tensor<2x4096x1xi1>
    %13 = "stablehlo.gather"(%arg0, %5) <{dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [2], operand_batching_dims = [0, 1], start_indices_batching_dims = [0, 1], start_index_map = [2], index_vector_dim = 3>, indices_are_sorted = false, slice_sizes = array<i64: 1, 1, 1>}> : (tensor<2x4096x128256xf32>, tensor<2x4096x1x1xi32>) -> tensor<2x4096x1xf32>
    %cst = stablehlo.constant dense<0x7FC00000> : tensor<f32>
    %14 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<2x4096x1xf32>
    %15 = stablehlo.select %12, %13, %14 : tensor<2x4096x1xi1>, tensor<2x4096x1xf32>
    return %15 : tensor<2x4096x1xf32>
  }
}
