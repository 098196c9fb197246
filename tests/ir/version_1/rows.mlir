lw.kernel "normalized" version 1 {
  %x_shape_0_ = lw.size "x.shape[0]"
  %x_shape_1_ = lw.size "x.shape[1]"
  %x_strides_0_ = lw.size "x.strides[0]" signed
  %x = lw.argument "x" float32[%x_shape_0_, %x_shape_1_] strides [%x_strides_0_, 4]
  %result = lw.result "result" float32[%x_shape_0_, %x_shape_1_]
  %scratch0 = lw.alloc "scratch0" float32[%x_shape_0_]
  %scratch1 = lw.alloc "scratch1" float32[%x_shape_0_, %x_shape_1_]
  %scratch2 = lw.alloc "scratch2" float32[%x_shape_0_]
  %0 = lw.test %x_shape_1_ - 1 >= 0 : i1
  lw.require %0, "cannot take the max over axis `j`, which is empty"
  lw.loop %i < %x_shape_0_ {
    %1 = lw.reduce maximumf %j < %x_shape_1_ : f32 {
      %2 = lw.read %x[%i, %j] : f32
      lw.yield %2
    }
    lw.write %1, %scratch0[%i] : f32
  }
  lw.loop %i < %x_shape_0_, %j < %x_shape_1_ {
    %3 = lw.read %x[%i, %j] : f32
    %4 = lw.read %scratch0[%i] : f32
    %5 = arith.subf %3, %4 : f32
    %6 = math.exp %5 : f32
    lw.write %6, %scratch1[%i, %j] : f32
  }
  lw.loop %i < %x_shape_0_ {
    %7 = lw.reduce addf %j < %x_shape_1_ : f32 {
      %8 = lw.read %scratch1[%i, %j] : f32
      lw.yield %8
    }
    lw.write %7, %scratch2[%i] : f32
  }
  lw.loop %i < %x_shape_0_, %j < %x_shape_1_ {
    %9 = lw.read %scratch1[%i, %j] : f32
    %10 = lw.read %scratch2[%i] : f32
    %11 = arith.divf %9, %10 : f32
    lw.write %11, %result[%i, %j] : f32
  }
}
