// Panels as wide as the tile, padded to a whole one.
lw.kernel "panels" version 1 {
  %a = lw.argument float32[12, 24]
  %b = lw.argument float32[40, 24]
  %y = lw.result float32[12, 40]
  lw.loop %i < 12, %j < 40 {lanes = 16, unroll = 2} {
    %s = lw.reduce addf %k < 24 {packs = ["b"]} : f32 {
      %u = lw.load %a[96 * %i + 4 * %k] : f32
      %v = lw.load %b[96 * %j + 4 * %k] : f32
      %p = arith.mulf %u, %v : f32
      lw.yield %p
    }
    lw.store %s, %y[160 * %i + 4 * %j] : f32
  }
}
// CHECK: lw.alloc "b_packed" float32[2, 24, 32]
// CHECK: lw.load %b[{{.*}}] if 32 * %j_32 + %j < 40
// CHECK-NEXT: lw.store %{{[0-9]+}}, %b_packed[3072 * %j_32 + 128 * %k + 4 * %j] : f32
// CHECK: lw.reduce addf %k < 24 : f32
// CHECK: lw.load %b_packed[3072 * (%j floordiv 32) + 128 * %k + 4 * (%j mod 32)]
// -----
// A window comes by each element three times, so it is widened once, in the array's own order.
lw.kernel "windows" version 1 {
  %x = lw.argument int8[22]
  %w = lw.argument int32[16, 3]
  %y = lw.result int32[20, 16]
  lw.loop %h < 20, %o < 16 {lanes = 16} {
    %s = lw.reduce addi %r < 3 {packs = ["x"]} : i32 {
      %narrow = lw.load %x[%h + %r] : i8
      %u = arith.extsi %narrow : i8 to i32
      %v = lw.load %w[12 * %o + 4 * %r] : i32
      %p = arith.muli %u, %v : i32
      lw.yield %p
    }
    lw.store %s, %y[64 * %h + 4 * %o] : i32
  }
}
// CHECK: lw.alloc "x_packed" int32[22]
// CHECK: arith.extsi
// CHECK: lw.reduce addi
// CHECK-NEXT: lw.load %x_packed[4 * %h + 4 * %r] : i32
// CHECK-NOT: arith.extsi
// -----
// Each block of 32 columns packs its own part, just before the rows use it.
lw.kernel "blocks" version 1 {
  %a = lw.argument float32[12, 24]
  %b = lw.argument float32[24, 72]
  %y = lw.result float32[12, 72]
  lw.loop %j < 72 {lanes = 16, blocks = [32], packs = ["b"]}, %i < 12 {
    %s = lw.reduce addf %k < 24 : f32 {
      %u = lw.load %a[96 * %i + 4 * %k] : f32
      %v = lw.load %b[288 * %k + 4 * %j] : f32
      %p = arith.mulf %u, %v : f32
      lw.yield %p
    }
    lw.store %s, %y[288 * %i + 4 * %j] : f32
  }
}
// CHECK: lw.range %task = 0 to 3 {
// CHECK: lw.alloc "b_packed" float32[2, 24, 16]
// CHECK: lw.store %{{[0-9]+}}, %b_packed
// CHECK: lw.reduce addf
// CHECK: lw.load %b_packed
