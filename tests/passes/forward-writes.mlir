// SIZES: 0, 1, 2, 3, 9
// CHECK: lw.range {{.*}} carry(
// CHECK-NOT: lw.read %y
lw.kernel "a_filter_of_second_order" version 1 {
  %n = lw.size
  %x = lw.argument int32[%n]
  %y = lw.argument int32[%n] written
  lw.range %t = 2 to %n {
    %now = lw.read %x[%t] : i32
    %last = lw.read %y[%t - 1] : i32
    %older = lw.read %y[%t - 2] : i32
    %change = arith.subi %last, %older : i32
    %new = arith.addi %now, %change : i32
    lw.write %new, %y[%t] : i32
  }
}
// -----
// CHECK: lw.range {{.*}} carry(
// CHECK-NOT: lw.read %y[8 - %t
lw.kernel "backwards" version 1 {
  %y = lw.argument float32[9] written
  lw.range %t = 0 to 8 {
    %later = lw.read %y[8 - %t] : f32
    %own = lw.read %y[7 - %t] : f32
    %sum = arith.addf %own, %later : f32
    lw.write %sum, %y[7 - %t] : f32
  }
}
// -----
// CHECK-NOT: carry(
lw.kernel "a_second_write" version 1 {
  %y = lw.argument float32[9] written
  lw.range %t = 1 to 9 {
    %last = lw.read %y[%t - 1] : f32
    %twice = arith.addf %last, %last : f32
    lw.write %twice, %y[%t] : f32
    lw.write %last, %y[4] : f32
  }
}
