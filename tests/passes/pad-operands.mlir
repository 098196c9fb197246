// Sixteen results use each element, so the border is copied once and the reduction has no guards.
lw.kernel "shared_window" version 1 {
  %x = lw.argument float32[20]
  %w = lw.argument float32[16, 3]
  %y = lw.result float32[16, 20]
  lw.loop %o < 16, %h < 20 {
    %s = lw.reduce addf %r < 3 : f32 {
      %a = lw.read %x[%h + %r - 1] if %h + %r >= 1, %h + %r < 21 : f32
      %b = lw.read %w[%o, %r] : f32
      %p = arith.mulf %a, %b : f32
      lw.yield %p
    }
    lw.write %s, %y[%o, %h] : f32
  }
}
// CHECK: lw.alloc "x_padded" float32[22]
// CHECK: lw.read %x[%d0 - 1] if
// CHECK: lw.reduce addf
// CHECK-NEXT: lw.read %x_padded[%h + %r] : f32
// -----
// With one result for each position, a copy would cost more than the guards.
lw.kernel "lone_window" version 1 {
  %x = lw.argument float32[20]
  %w = lw.argument float32[3]
  %y = lw.result float32[20]
  lw.loop %h < 20 {
    %s = lw.reduce addf %r < 3 : f32 {
      %a = lw.read %x[%h + %r - 1] if %h + %r >= 1, %h + %r < 21 : f32
      %b = lw.read %w[%r] : f32
      %p = arith.mulf %a, %b : f32
      lw.yield %p
    }
    lw.write %s, %y[%h] : f32
  }
}
// CHECK-NOT: lw.alloc
// CHECK: lw.read %x[%h + %r - 1] if
