// CHECK: lw.range %i = 0 to 9 {
// CHECK-NOT: lw.check
// CHECK: lw.reduce addi
// CHECK: lw.write {{.*}}, %passed[%i]
// CHECK: lw.write {{.*}}, %kept[%i]
// CHECK: lw.reduce minsi
// CHECK: lw.range %i = 0 to %p {
// CHECK-NEXT: lw.read %kept[%i]
// CHECK-NEXT: lw.write
// CHECK: lw.range {{.*}}"i (checked)" = %p to 9 {
// CHECK: lw.check
lw.kernel "a_sum_that_is_checked_and_written" version 1 {
  %x = lw.argument int32[9, 4]
  %y = lw.argument int32[9] written
  %limit = arith.constant 100 : i32
  lw.range %i = 0 to 9 {
    %sum = lw.reduce addi %j < 4 : i32 {
      %v = lw.read %x[%i, %j] : i32
      lw.yield %v
    }
    %ok = arith.cmpi slt, %sum, %limit : i32
    lw.check %ok, ValueError "too large"
    lw.write %sum, %y[%i] : i32
  }
}
// -----
// CHECK-NOT: passed
lw.kernel "a_check_of_what_the_step_wrote" version 1 {
  %y = lw.argument int32[9] written
  %limit = arith.constant 100 : i32
  lw.range %i = 0 to 9 {
    %number = lw.index %i : i32
    lw.write %number, %y[%i] : i32
    %v = lw.read %y[%i] : i32
    %ok = arith.cmpi slt, %v, %limit : i32
    lw.check %ok, ValueError "too large"
  }
}
