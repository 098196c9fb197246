// SIZES: 0, 1, 7
// CHECK: lw.loop %i < 9
// CHECK-NEXT: lw.recur %t
lw.kernel "steps_along_rows" version 1 {
  %n = lw.size
  %y = lw.argument int32[9, %n] written
  lw.range %t = 1 to %n {
    lw.loop %i < 9 {
      %last = lw.read %y[%i, %t - 1] : i32
      %term = lw.read %y[%i, %t] : i32
      %sum = arith.addi %last, %term : i32
      lw.write %sum, %y[%i, %t] : i32
    }
  }
}
// -----
// CHECK: lw.range
// CHECK-NEXT: lw.loop
lw.kernel "steps_across_long_rows" version 1 {
  %y = lw.argument int32[5, 200] written
  lw.range %t = 1 to 5 {
    lw.loop %j < 200 {
      %last = lw.read %y[%t - 1, %j] : i32
      %sum = arith.addi %last, %last : i32
      lw.write %sum, %y[%t, %j] : i32
    }
  }
}
