// SCHEDULE: [reorder("j", "i"), vectorize("j", 16), unroll("i", 3), block("k", 8), parallel("j"), pack("b", "k")]
lw.kernel "given" version 1 {
  %a = lw.argument float32[12, 24]
  %b = lw.argument float32[40, 24]
  %y = lw.result float32[12, 40]
  lw.loop %i < 12, %j < 40 {
    %s = lw.reduce addf %k < 24 : f32 {
      %u = lw.load %a[96 * %i + 4 * %k] : f32
      %v = lw.load %b[96 * %j + 4 * %k] : f32
      %p = arith.mulf %u, %v : f32
      lw.yield %p
    }
    lw.store %s, %y[160 * %i + 4 * %j] : f32
  }
}
// CHECK: lw.loop %j < 40 {lanes = 16, parallel = true}, %i < 12 {unroll = 3} {
// CHECK-NEXT: lw.reduce addf %k < 24 {blocks = [8], packs = ["b"]}
// -----
// A contraction gets a register tile, with vectors along the result's rows.
lw.kernel "automatic" version 1 {
  %a = lw.argument float32[96, 24]
  %b = lw.argument float32[128, 24]
  %y = lw.result float32[96, 128]
  lw.loop %i < 96, %j < 128 {
    %s = lw.reduce addf %k < 24 : f32 {
      %u = lw.load %a[96 * %i + 4 * %k] : f32
      %v = lw.load %b[96 * %j + 4 * %k] : f32
      %p = arith.mulf %u, %v : f32
      lw.yield %p
    }
    lw.store %s, %y[512 * %i + 4 * %j] : f32
  }
}
// CHECK: lw.loop
// CHECK-DAG: %i < 96 {unroll = {{[0-9]+}}
// CHECK-DAG: %j < 128 {lanes = 16, unroll = {{[0-9]+}}
// CHECK: lw.reduce addf %k < 24 {{.*}}packs = ["b"]
