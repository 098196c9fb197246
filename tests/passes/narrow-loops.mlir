// SIZES: 0, 1, 16, 17, 70
lw.kernel "triangle" version 1 {
  %n = lw.size
  %x = lw.argument float32[%n, 64]
  %y = lw.result float32[%n]
  %zero = arith.constant 0.0 : f32
  lw.for %i = 0 to min(%n, 64) {
    %sum = lw.tile addf %l < 8 vector : f32 {
      %part = lw.for %t = 0 to 8 carry(%s = %zero) : f32 {
        %v = lw.load %x[256 * %i + 32 * %t + 4 * %l] : f32
        %inside = lw.test 8 * %t + %l < %i + 1 : i1
        %more = arith.addf %s, %v : f32
        %next = arith.select %inside, %more, %s : f32
        lw.yield %next
      }
      lw.yield %part
    }
    lw.store %sum, %y[4 * %i] : f32
  }
}
// CHECK: lw.for %t = 0 to %i floordiv 8 + 1 carry
// CHECK-NOT: lw.for
// -----
lw.kernel "band" version 1 {
  %x = lw.argument float32[64, 100]
  %y = lw.argument float32[64, 100] written
  lw.for %i = 0 to 20 {
    lw.for %j = 0 to 100 {
      %new = lw.load %x[400 * %i + 4 * %j] : f32
      %old = lw.load %y[400 * %i + 4 * %j] : f32
      %inside = lw.test %j < %i + 3, %i < %j + 3 : i1
      %v = arith.select %inside, %new, %old : f32
      lw.store %v, %y[400 * %i + 4 * %j] : f32
    }
  }
}
// CHECK: lw.for %j = max(0, %i - 2) to %i + 3 {
// CHECK-NOT: lw.for
// -----
lw.kernel "border" version 1 {
  %x = lw.argument float32[20]
  %y = lw.result float32[20]
  %one = arith.constant 1.0 : f32
  lw.for %i = 0 to 20 {
    %v = lw.load %x[4 * %i - 32] if %i >= 8 : f32
    %inside = lw.test %i >= 8 : i1
    %padded = arith.select %inside, %v, %one : f32
    lw.store %padded, %y[4 * %i] : f32
  }
}
// CHECK: lw.for %i = 0 to 20 {
// CHECK-NOT: lw.for
