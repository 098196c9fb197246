lw.kernel "lanes_and_masks" version 1 {
  %a = lw.scalar int32
  %x = lw.argument int32[13]
  %y = lw.result int32[13]
  lw.tile %l < 16 vector {
    %v = lw.load %x[4 * %l] if %l < 13 : i32
    %p = arith.muli %v, %a : i32
    %i = lw.index %l : i32
    %s = arith.addi %p, %i : i32
    lw.store %s, %y[4 * %l] if %l < 13 : i32
  }
}
// CHECK-NOT: lw.tile
// CHECK: lw.load %x[4 * lane] if lane < 13 : vector<16xi32>
// CHECK: vector.broadcast %a
// CHECK: lw.index lane : vector<16xi32>
// CHECK: lw.store %{{[0-9]+}}, %y[4 * lane] if lane < 13 : vector<16xi32>
// -----
// The accumulator is a vector throughout the loop, and its lanes are combined once.
lw.kernel "across_lanes" version 1 {
  %x = lw.argument float32[20]
  %y = lw.result float32[]
  %zero = arith.constant 0.0 : f32
  %total = lw.tile addf %l < 4 vector : f32 {
    %part = lw.for %t = 0 to 5 carry(%sum = %zero) : f32 {
      %v = lw.load %x[16 * %t + 4 * %l] : f32
      %next = arith.addf %sum, %v : f32
      lw.yield %next
    }
    lw.yield %part
  }
  lw.store %total, %y[0] : f32
}
// CHECK: lw.for {{.*}} : vector<4xf32> {
// CHECK-NOT: vector.shuffle
// CHECK: lw.yield
// CHECK: vector.shuffle {{.*}} [2, 3]
// CHECK: arith.addf {{.*}} : vector<2xf32>
// CHECK: arith.addf {{.*}} : f32
