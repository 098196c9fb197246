lw.kernel "update" version 1 {
  %x_shape_0_ = lw.size "x.shape[0]"
  %x_strides_0_ = lw.size "x.strides[0]" signed
  %a = lw.scalar "a" float32
  %x = lw.argument "x" bfloat16[%x_shape_0_] strides [%x_strides_0_]
  %y = lw.argument "y" float32[%x_shape_0_] written
  %result0 = lw.result "result0" bool[]
  %result1 = lw.result "result1" int8[%x_shape_0_]
  %0 = arith.constant 0.0 : f32
  %1 = arith.cmpf ogt, %a, %0 : f32
  %2 = arith.constant 3 : i8
  lw.require %1, "a must be positive"
  lw.loop %i < %x_shape_0_ {
    %3 = lw.read %x[%i] : bf16
    %4 = arith.extf %3 : bf16 to f32
    %5 = arith.mulf %a, %4 : f32
    %6 = lw.read %y[%i] : f32
    %7 = arith.addf %6, %5 : f32
    lw.write %7, %y[%i] : f32
  }
  %8 = lw.reduce ori %i < %x_shape_0_ : i1 {
    %9 = lw.read %x[%i] : bf16
    %10 = arith.extf %9 : bf16 to f32
    %11 = arith.cmpf ogt, %10, %0 : f32
    lw.yield %11
  }
  %12 = arith.extui %8 : i1 to i8
  lw.write %12, %result0[] : i8
  lw.loop %i < %x_shape_0_ {
    %13 = lw.read %x[%i] : bf16
    %14 = arith.extf %13 : bf16 to f32
    %15 = lw.apply fptosi.sat %14 : i8
    %16 = lw.apply floordiv.s %15, %2 : i8
    lw.write %16, %result1[%i] : i8
  }
}
