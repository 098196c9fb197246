// TARGET: cascadelake
lw.kernel "unsigned_by_signed" version 1 {
  %a = lw.argument uint8[8, 64]
  %b = lw.argument int8[16, 64]
  %y = lw.result int32[8, 16]
  lw.loop %i < 8, %j < 16 {
    %s = lw.reduce addi %k < 64 : i32 {
      %u = lw.load %a[64 * %i + %k] : i8
      %v = lw.load %b[64 * %j + %k] : i8
      %wide_u = arith.extui %u : i8 to i32
      %wide_v = arith.extsi %v : i8 to i32
      %p = arith.muli %wide_u, %wide_v : i32
      lw.yield %p
    }
    lw.store %s, %y[64 * %i + 4 * %j] : i32
  }
}
// CHECK: lw.reduce addi %k < 16 : i32
// CHECK-NEXT: [[A:%[0-9]+]] = lw.load %a[64 * %i + 4 * %k] : i32
// CHECK-NEXT: [[B:%[0-9]+]] = lw.load %b[64 * %j + 4 * %k] : i32
// CHECK-NEXT: lw.apply dot.u8s8 %{{[0-9]+}}, [[A]], [[B]]
// -----
// A signed operand is shifted by 128 and corrected for, and the last word is masked.
// TARGET: cascadelake
lw.kernel "signed_with_a_tail" version 1 {
  %a = lw.argument int8[8, 30]
  %b = lw.argument int8[16, 30]
  %y = lw.result int32[8, 16]
  lw.loop %i < 8, %j < 16 {
    %s = lw.reduce addi %k < 30 : i32 {
      %u = lw.load %a[30 * %i + %k] : i8
      %v = lw.load %b[30 * %j + %k] : i8
      %wide_u = arith.extsi %u : i8 to i32
      %wide_v = arith.extsi %v : i8 to i32
      %p = arith.muli %wide_u, %wide_v : i32
      lw.yield %p
    }
    lw.store %s, %y[64 * %i + 4 * %j] : i32
  }
}
// CHECK: arith.constant -128
// CHECK: lw.reduce addi %k < 30
// CHECK: lw.reduce addi %k < 8
// CHECK-DAG: arith.xori
// CHECK-DAG: arith.andi
// CHECK: lw.apply dot.u8s8 %
// -----
// Without VNNI, full-range bytes go through halves, which cannot saturate.
// TARGET: haswell
lw.kernel "exact_without_vnni" version 1 {
  %a = lw.argument uint8[8, 64]
  %b = lw.argument int8[16, 64]
  %y = lw.result int32[8, 16]
  lw.loop %i < 8, %j < 16 {
    %s = lw.reduce addi %k < 64 : i32 {
      %u = lw.load %a[64 * %i + %k] : i8
      %v = lw.load %b[64 * %j + %k] : i8
      %wide_u = arith.extui %u : i8 to i32
      %wide_v = arith.extsi %v : i8 to i32
      %p = arith.muli %wide_u, %wide_v : i32
      lw.yield %p
    }
    lw.store %s, %y[64 * %i + 4 * %j] : i32
  }
}
// CHECK-NOT: dot.u8s8
// CHECK: lw.apply dot.s16
// -----
// TARGET: haswell
lw.kernel "small_weights" version 1 {
  %a = lw.argument uint8[8, 64]
  %b = lw.argument int8[16, 64] constant bound 64
  %y = lw.result int32[8, 16]
  lw.loop %i < 8, %j < 16 {
    %s = lw.reduce addi %k < 64 : i32 {
      %u = lw.load %a[64 * %i + %k] : i8
      %v = lw.load %b[64 * %j + %k] : i8
      %wide_u = arith.extui %u : i8 to i32
      %wide_v = arith.extsi %v : i8 to i32
      %p = arith.muli %wide_u, %wide_v : i32
      lw.yield %p
    }
    lw.store %s, %y[64 * %i + 4 * %j] : i32
  }
}
// CHECK: lw.reduce addi %k < 16
// CHECK: lw.apply dot.u8s8.small
// -----
// TARGET: cooperlake
lw.kernel "bfloat16" version 1 {
  %a = lw.argument bfloat16[8, 32]
  %b = lw.argument bfloat16[16, 32]
  %y = lw.result float32[8, 16]
  lw.loop %i < 8, %j < 16 {
    %s = lw.reduce addf %k < 32 : f32 {
      %u = lw.load %a[64 * %i + 2 * %k] : bf16
      %v = lw.load %b[64 * %j + 2 * %k] : bf16
      %wide_u = arith.extf %u : bf16 to f32
      %wide_v = arith.extf %v : bf16 to f32
      %p = arith.mulf %wide_u, %wide_v : f32
      lw.yield %p
    }
    lw.store %s, %y[64 * %i + 4 * %j] : f32
  }
}
// CHECK: lw.reduce addf %k < 16
// CHECK-NOT: arith.extf
// CHECK: lw.apply dot.bf16
