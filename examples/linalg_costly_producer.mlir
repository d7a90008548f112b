// Two elementwise ops feed a contraction. Greedy fusion moves both into its loops, where each
// element is computed 1,024 times. They are worth fusing only with each other.
#same = affine_map<(i, j) -> (i, j)>
#left = affine_map<(i, j, k) -> (i, k)>
#right = affine_map<(i, j, k) -> (k, j)>
#result = affine_map<(i, j, k) -> (i, j)>
func.func @main(%x: tensor<4096x1024xf32>, %w: tensor<1024x1024xf32>, %bias: tensor<4096x1024xf32>) -> tensor<4096x1024xf32> {
  %init = tensor.empty() : tensor<4096x1024xf32>
  %e = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<4096x1024xf32>) outs(%init : tensor<4096x1024xf32>) {
  ^bb0(%a: f32, %out: f32):
    %0 = math.exp %a : f32
    linalg.yield %0 : f32
  } -> tensor<4096x1024xf32>
  %t = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel", "parallel"]}
      ins(%e : tensor<4096x1024xf32>) outs(%init : tensor<4096x1024xf32>) {
  ^bb0(%a: f32, %out: f32):
    %0 = math.tanh %a : f32
    linalg.yield %0 : f32
  } -> tensor<4096x1024xf32>
  %y = linalg.generic {indexing_maps = [#left, #right, #result], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%t, %w : tensor<4096x1024xf32>, tensor<1024x1024xf32>) outs(%bias : tensor<4096x1024xf32>) {
  ^bb0(%a: f32, %b: f32, %total: f32):
    %0 = arith.mulf %a, %b : f32
    %1 = arith.addf %total, %0 : f32
    linalg.yield %1 : f32
  } -> tensor<4096x1024xf32>
  return %y : tensor<4096x1024xf32>
}
