// A tap outside x is left out of the hot sum. What its zeros times the weights would add is summed apart.
lw.kernel "padded_rows" version 1 {
  %x = lw.argument float32[9, 16]
  %w = lw.argument float32[8, 3, 16] constant
  %y = lw.result float32[9, 8]
  lw.loop %h < 9, %o < 8 {
    %s = lw.reduce addf %r < 3, %c < 16 : f32 {
      %a = lw.read %x[%h + %r - 1, %c] if %h + %r >= 1, %h + %r < 10 : f32
      %b = lw.read %w[%o, %r, %c] : f32
      %p = arith.mulf %a, %b : f32
      lw.yield %p
    }
    lw.write %s, %y[%h, %o] : f32
  }
}
// CHECK: lw.reduce addf %r < 3 : f32
// CHECK-NOT: lw.read %x
// CHECK: lw.reduce addf %r < 3, %c < 16
// CHECK: [[INSIDE:%[0-9]+]] = lw.test %h + %r - 1 >= 0, %h + %r < 10
// CHECK-NEXT: arith.select [[INSIDE]]
