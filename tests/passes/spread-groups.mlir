// Rows of ten floats would fill no whole vectors, so the division leaves the hot loop.
// SIZES: 40, 0
lw.kernel "groups_of_ten" version 1 {
  %n = lw.size "n"
  %x = lw.argument float32[%n, 35]
  %mean = lw.argument float32[4]
  %y = lw.result float32[%n, 35]
  lw.loop %p < %n, %c < 35 {
    %v = lw.read %x[%p, %c] : f32
    %m = lw.read %mean[%c floordiv 10] : f32
    %d = arith.subf %v, %m : f32
    lw.write %d, %y[%p, %c] : f32
  }
}
// CHECK: lw.loop %c < 35
// CHECK-NEXT: lw.read %mean[%c floordiv 10]
// CHECK: lw.loop %p < %n, %c < 35
// CHECK-NOT: floordiv
// -----
// Here the groups lie across the rows, where splitting them costs nothing.
lw.kernel "groups_of_rows" version 1 {
  %x = lw.argument float32[35, 40]
  %mean = lw.argument float32[4]
  %y = lw.result float32[35, 40]
  lw.loop %c < 35, %p < 40 {
    %v = lw.read %x[%c, %p] : f32
    %m = lw.read %mean[%c floordiv 10] : f32
    %d = arith.subf %v, %m : f32
    lw.write %d, %y[%c, %p] : f32
  }
}
// CHECK-NOT: lw.alloc
// CHECK: lw.read %mean[%c floordiv 10]
