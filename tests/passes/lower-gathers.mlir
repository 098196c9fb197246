lw.kernel "gather_instruction" version 1 {
  %x = lw.argument float32[16, 100]
  %y = lw.result float32[3, 16]
  lw.for %i = 0 to 3 {
    %v = lw.load %x[4 * %i + 400 * lane] : vector<16xf32>
    lw.store %v, %y[64 * %i + 4 * lane] : vector<16xf32>
  }
}
// CHECK: %[[OFFSETS:.*]] = lw.index 400 * lane : vector<16xi32>
// CHECK-NEXT: lw.gather %x[4 * %i] + %[[OFFSETS]] : vector<16xf32>
// -----
// The instruction spares a branch for each lane.
// SIZES: 0, 5, 16
lw.kernel "masked_scatter" version 1 {
  %n = lw.size
  %x = lw.argument float32[16]
  %y = lw.argument float32[%n, 100] written
  %v = lw.load %x[4 * lane] : vector<16xf32>
  lw.store %v, %y[400 * lane] if lane < %n : vector<16xf32>
}
// CHECK: lw.scatter %{{.*}}, %y[0] + %{{.*}} if lane < %n : vector<16xf32>
// -----
// TARGET: sse4.1
lw.kernel "lane_by_lane" version 1 {
  %x = lw.argument float32[3, 100]
  %y = lw.argument float32[4, 100] written
  %v = lw.load %x[400 * lane] if lane < 3 : vector<4xf32>
  lw.store %v, %y[400 * lane] : vector<4xf32>
}
// CHECK: lw.load %x[0] : f32
// CHECK-NEXT: lw.load %x[400] : f32
// CHECK-NEXT: lw.load %x[800] : f32
// CHECK-NOT: lw.load
// CHECK: lw.assemble
// CHECK: vector.extract
// CHECK: lw.store %{{.*}}, %y[1200] : f32
// -----
// TARGET: sse4.1
// SIZES: 1, 7
lw.kernel "run_time_stride" version 1 {
  %n = lw.size
  %x = lw.argument float32[4, %n]
  %y = lw.result float32[%n, 4]
  lw.for %i = 0 to %n {
    %v = lw.load %x[4 * %i + 4 * %n * lane] : vector<4xf32>
    lw.store %v, %y[16 * %i + 4 * lane] : vector<4xf32>
  }
}
// CHECK: %[[STRIDE:.*]] = lw.index 4 * %n : i64
// CHECK: lw.gather %x[4 * %i] + %[[STRIDE]] : f32
// CHECK: %[[TWICE:.*]] = arith.addi %[[STRIDE]], %[[STRIDE]]
// CHECK: lw.gather %x[4 * %i] + %[[TWICE]] : f32
// -----
// TARGET: avx2
// SIZES: 0, 5, 8
lw.kernel "loops_over_lanes" version 1 {
  %n = lw.size
  %x = lw.argument float32[%n, 100]
  %y = lw.argument float32[%n, 50] written
  %v = lw.load %x[400 * lane] if lane < %n : vector<8xf32>
  lw.store %v, %y[200 * lane] if lane < %n : vector<8xf32>
}
// CHECK: lw.alloc
// CHECK-NEXT: lw.for
// CHECK-NEXT: lw.load %x[400 * %{{.*}}] if %{{.*}} < %n : f32
// CHECK-NOT: lw.alloc
// CHECK: lw.store %{{.*}}, %y[200 * %{{.*}}] if %{{.*}} < %n : f32
