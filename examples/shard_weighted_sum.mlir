// A weighted sum of two all-reduced tensors. Moving the sum in front of the reductions leaves one
// all_reduce, and lets the sum share a kernel with the exponential.
#same = affine_map<(i, j) -> (i, j)>
shard.grid @grid(shape = 8)
func.func @main(%x: tensor<4096x1024xf32>, %y: tensor<4096x1024xf32>) -> tensor<4096x1024xf32> {
  %init = tensor.empty() : tensor<4096x1024xf32>
  %e = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<4096x1024xf32>) outs(%init : tensor<4096x1024xf32>) {
  ^bb0(%a: f32, %out: f32):
    %0 = math.exp %a : f32
    linalg.yield %0 : f32
  } -> tensor<4096x1024xf32>
  %p = shard.all_reduce %e on @grid grid_axes = [0] : tensor<4096x1024xf32> -> tensor<4096x1024xf32>
  %q = shard.all_reduce %y on @grid grid_axes = [0] : tensor<4096x1024xf32> -> tensor<4096x1024xf32>
  %sum = linalg.generic {indexing_maps = [#same, #same, #same], iterator_types = ["parallel", "parallel"]}
      ins(%p, %q : tensor<4096x1024xf32>, tensor<4096x1024xf32>) outs(%init : tensor<4096x1024xf32>) {
  ^bb0(%a: f32, %b: f32, %out: f32):
    %half = arith.constant 0.5 : f32
    %0 = arith.mulf %a, %half : f32
    %1 = arith.addf %0, %b : f32
    linalg.yield %1 : f32
  } -> tensor<4096x1024xf32>
  return %sum : tensor<4096x1024xf32>
}
