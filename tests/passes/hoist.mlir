lw.kernel "invariant_load" version 1 {
  %scale = lw.argument float32[1]
  %y = lw.argument float32[9] written
  lw.for %i = 0 to 9 {
    %s = lw.load %scale[0] : f32
    %n = arith.negf %s : f32
    %v = lw.load %y[4 * %i] : f32
    %p = arith.mulf %v, %n : f32
    lw.store %p, %y[4 * %i] : f32
  }
}
// CHECK: lw.load %scale[0]
// CHECK-NEXT: arith.negf
// CHECK-NEXT: lw.for
// CHECK-NEXT: lw.load %y
// -----
// The loop changes what this load reads.
lw.kernel "written_array" version 1 {
  %y = lw.argument float32[9] written
  lw.for %i = 0 to 9 {
    %v = lw.load %y[0] : f32
    %n = arith.addf %v, %v : f32
    lw.store %n, %y[4 * %i] : f32
  }
}
// CHECK: lw.for
// CHECK-NEXT: lw.load %y[0]
// -----
// Where the loop does not run, the element does not exist.
// SIZES: 0, 4
lw.kernel "maybe_empty" version 1 {
  %n = lw.size
  %x = lw.argument float32[%n]
  %y = lw.result float32[%n]
  lw.for %i = 0 to %n {
    %v = lw.load %x[0] : f32
    lw.store %v, %y[4 * %i] : f32
  }
}
// CHECK: lw.load %x[0] if %n - 1 >= 0
// CHECK-NEXT: lw.for
// -----
// The array is never empty, yet the last rows read nothing and their element lies past its end.
lw.kernel "empty_rows" version 1 {
  %x = lw.argument float32[4]
  %y = lw.result float32[6, 4]
  lw.for %i = 0 to 6 {
    lw.for %j = %i to 4 {
      %v = lw.load %x[4 * %i] : f32
      lw.store %v, %y[16 * %i + 4 * %j] : f32
    }
  }
}
// CHECK: lw.load %x[4 * %i] if %i < 4
// CHECK-NEXT: lw.for %j
// -----
// SIZES: 0 3, 3 0, 2 3
lw.kernel "proved_inside" version 1 {
  %m = lw.size
  %n = lw.size
  %x = lw.argument float32[%m]
  %y = lw.result float32[%m, %n]
  lw.for %i = 0 to %m {
    lw.for %j = 0 to %n {
      %v = lw.load %x[4 * %i] : f32
      lw.store %v, %y[4 * %i * %n + 4 * %j] : f32
    }
  }
}
// CHECK: lw.load %x[4 * %i] : f32
// CHECK-NEXT: lw.for %j
