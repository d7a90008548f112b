// An activation stands between an all_reduce and an all_slice. With the slice moved through it,
// the two are a reduce_scatter.
#same = affine_map<(i, j) -> (i, j)>
shard.grid @grid(shape = 8)
func.func @main(%x: tensor<4096x1024xf32>) -> tensor<512x1024xf32> {
  %sum = shard.all_reduce %x on @grid grid_axes = [0] : tensor<4096x1024xf32> -> tensor<4096x1024xf32>
  %init = tensor.empty() : tensor<4096x1024xf32>
  %y = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel", "parallel"]}
      ins(%sum : tensor<4096x1024xf32>) outs(%init : tensor<4096x1024xf32>) {
  ^bb0(%a: f32, %out: f32):
    %0 = math.tanh %a : f32
    linalg.yield %0 : f32
  } -> tensor<4096x1024xf32>
  %mine = shard.all_slice %y on @grid grid_axes = [0] slice_axis = 0 : tensor<4096x1024xf32> -> tensor<512x1024xf32>
  return %mine : tensor<512x1024xf32>
}
