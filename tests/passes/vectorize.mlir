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
// -----
// The lanes agree on the row, which stays an index.
lw.kernel "rows" version 1 {
  %table = lw.argument float32[3, 8]
  %rows = lw.argument int32[5]
  %y = lw.result float32[5, 8]
  lw.for %i = 0 to 5 {
    lw.tile %l < 8 vector {
      %row = lw.load %rows[4 * %i] : i32
      %p = lw.clamp %row in 0 to 2
      %v = lw.load %table[32 * %p + 4 * %l] : f32
      lw.store %v, %y[32 * %i + 4 * %l] : f32
    }
  }
}
// CHECK: lw.load %rows[4 * %i] : i32
// CHECK-NEXT: lw.clamp
// CHECK-NEXT: lw.load %table[32 * %p + 4 * lane] : vector<8xf32>
// -----
// No uint16 leaves the table, and 32 bits hold the offsets.
lw.kernel "gather_without_a_clamp" version 1 {
  %table = lw.argument float32[65536]
  %at = lw.argument uint16[8]
  %y = lw.result float32[8]
  lw.tile %l < 8 vector {
    %narrow = lw.load %at[2 * %l] : i16
    %wide = arith.extui %narrow : i16 to i64
    %p = lw.clamp %wide in 0 to 65535
    %v = lw.load %table[4 * %p] : f32
    lw.store %v, %y[4 * %l] : f32
  }
}
// CHECK: lw.load %at
// CHECK-NEXT: lw.apply extui %{{.*}} : vector<8xi32>
// CHECK-NOT: {{min|max}}
// CHECK: lw.gather %table[0]
