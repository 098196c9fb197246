// Both rows go through one loop, and share its load of b.
lw.kernel "jam" version 1 {
  %a = lw.argument float32[2, 9]
  %b = lw.argument float32[9]
  %y = lw.result float32[2]
  %zero = arith.constant 0.0 : f32
  lw.tile %i < 2 {
    %total = lw.for %k = 0 to 9 carry(%sum = %zero) : f32 {
      %u = lw.load %a[36 * %i + 4 * %k] : f32
      %v = lw.load %b[4 * %k] : f32
      %next = math.fma %u, %v, %sum : f32
      lw.yield %next
    }
    lw.store %total, %y[4 * %i] : f32
  }
}
// CHECK-NOT: lw.tile
// CHECK: lw.for %k = 0 to 9 carry([[FIRST:%[0-9]+]] = %{{[0-9]+}}, [[SECOND:%[0-9]+]] = %{{[0-9]+}})
// CHECK: [[B:%[0-9]+]] = lw.load %b[4 * %k]
// CHECK-NEXT: math.fma %{{[0-9]+}}, [[B]], [[FIRST]]
// CHECK-NEXT: math.fma %{{[0-9]+}}, [[B]], [[SECOND]]
// CHECK-NOT: lw.for
// -----
lw.kernel "copies" version 1 {
  %x = lw.argument int32[3]
  %y = lw.result int32[3]
  lw.for %i = 0 to 3 unroll {
    %v = lw.load %x[8 - 4 * %i] : i32
    lw.store %v, %y[4 * %i] : i32
  }
}
// CHECK-NOT: lw.for
// CHECK: lw.load %x[8]
// CHECK: lw.load %x[4]
// CHECK: lw.load %x[0]
// -----
// The usual path takes one branch for both copies.
lw.kernel "rare_body" version 1 {
  %x = lw.argument int32[2]
  %y = lw.result int32[2]
  %zero = arith.constant 0 : i32
  lw.tile %i < 2 {
    %v = lw.load %x[4 * %i] : i32
    %negative = arith.cmpi slt, %v, %zero : i32
    %w = lw.where %negative rare else %v : i32 {
      %square = arith.muli %v, %v : i32
      lw.yield %square
    }
    lw.store %w, %y[4 * %i] : i32
  }
}
// CHECK: [[ANY:%[0-9]+]] = arith.ori [[FIRST:%[0-9]+]], [[SECOND:%[0-9]+]]
// CHECK-NEXT: lw.where [[ANY]] rare
// CHECK-NEXT: lw.where [[FIRST]] rare
// CHECK: lw.where [[SECOND]] rare
