// Shards are gathered and then rounded to bf16. Rounding first halves what is sent, and does an
// eighth of the work.
#same = affine_map<(i, j) -> (i, j)>
shard.grid @grid(shape = 8)
func.func @main(%x: tensor<512x1024xf32>) -> tensor<4096x1024xbf16> {
  %whole = shard.all_gather %x on @grid grid_axes = [0] gather_axis = 0 : tensor<512x1024xf32> -> tensor<4096x1024xf32>
  %init = tensor.empty() : tensor<4096x1024xbf16>
  %narrow = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel", "parallel"]}
      ins(%whole : tensor<4096x1024xf32>) outs(%init : tensor<4096x1024xbf16>) {
  ^bb0(%a: f32, %out: bf16):
    %0 = arith.truncf %a : f32 to bf16
    linalg.yield %0 : bf16
  } -> tensor<4096x1024xbf16>
  return %narrow : tensor<4096x1024xbf16>
}
