// SIZES: 0, 1, 7
// CHECK: lw.loop %i < max(%n - 1, 0), %j < 3 {
// CHECK-NOT: lw.range
lw.kernel "a_rectangle_is_one_band" version 1 {
  %n = lw.size
  %x = lw.argument int32[3, %n]
  %y = lw.argument int32[%n, 3] written
  lw.range %i = 1 to %n {
    lw.range %j = 0 to 3 {
      %v = lw.read %x[%j, %i - 1] : i32
      lw.write %v, %y[%i, %j] : i32
    }
  }
}
// -----
// CHECK: lw.loop %i < 9 {
// CHECK-NEXT: lw.alloc
// CHECK: lw.recur %t < 3
lw.kernel "own_scratch_and_ordered_steps_inside" version 1 {
  %y = lw.argument int32[9, 4] written
  %row = lw.alloc int32[4]
  lw.range %i = 0 to 9 {
    lw.loop %j < 4 {
      %v = lw.read %y[%i, 3 - %j] : i32
      lw.write %v, %row[%j] : i32
    }
    lw.range %t = 1 to 4 {
      %last = lw.read %y[%i, %t - 1] : i32
      %term = lw.read %row[%t] : i32
      %sum = arith.addi %last, %term : i32
      lw.write %sum, %y[%i, %t] : i32
    }
  }
}
// -----
// CHECK: lw.range %i
lw.kernel "scratch_that_a_step_fills_in_part" version 1 {
  %y = lw.argument int32[9] written
  %row = lw.alloc int32[9]
  lw.range %i = 0 to 9 {
    lw.loop %j < 9 - %i {
      %v = lw.read %y[%i] : i32
      lw.write %v, %row[%j] : i32
    }
    %stale = lw.read %row[8] : i32
    lw.write %stale, %y[%i] : i32
  }
}
