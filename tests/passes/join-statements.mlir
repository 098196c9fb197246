// The third sum joins the first, past the second, which waits for it.
// SIZES: 0, 3
lw.kernel "parts" version 1 {
  %n = lw.size
  %x = lw.argument float32[%n, 512]
  %y = lw.result float32[%n]
  %a = lw.alloc "a" float32[%n]
  lw.loop %p < %n {
    %s = lw.reduce addf %k < 512 : f32 {
      %v = lw.load %x[2048 * %p + 4 * %k] : f32
      lw.yield %v
    }
    lw.store %s, %a[4 * %p] : f32
  }
  %b = lw.alloc "b" float32[%n]
  lw.loop %p < %n {
    %shift = lw.load %a[4 * %p] : f32
    %s = lw.reduce minimumf %k < 512 : f32 {
      %v = lw.load %x[2048 * %p + 4 * %k] : f32
      %d = arith.subf %v, %shift : f32
      lw.yield %d
    }
    lw.store %s, %b[4 * %p] : f32
  }
  %c = lw.alloc "c" float32[%n]
  lw.loop %p < %n {
    %s = lw.reduce maximumf %k < 512 : f32 {
      %v = lw.load %x[2048 * %p + 4 * %k] : f32
      lw.yield %v
    }
    lw.store %s, %c[4 * %p] : f32
  }
  lw.loop %p < %n {
    %u = lw.load %b[4 * %p] : f32
    %v = lw.load %c[4 * %p] : f32
    %s = arith.addf %u, %v : f32
    lw.store %s, %y[4 * %p] : f32
  }
}
// CHECK: lw.reduce addf
// CHECK-NOT: lw.loop
// CHECK: lw.reduce maximumf
// CHECK: lw.loop
// CHECK: lw.reduce minimumf
