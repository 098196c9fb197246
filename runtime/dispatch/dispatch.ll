; The native entry point of every kernel. It tries each entry of a table on the call's arguments, and
; hands the call to a Python function if none accepts them. An entry is a short program that bytecode.py
; builds, with no branches: it checks the arguments, allocates the results and launches the kernel.
;
; An instruction is five i32: the operation, the register that it sets, and the operands a, b and c.
; A negative operand counts back from the first instruction, into the entry's constants.
; library.py fills in the names in capitals, from cpython_layout.py and bytecode.py.

declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare void @PyErr_Clear()
declare ptr @PyMem_Malloc(i64)
declare void @PyMem_Free(ptr)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare ptr @PyObject_Call(ptr, ptr, ptr)

@int.and.long = private constant [3 x i8] c"iL\00"

; `table` is a tuple: the list of entries, the fallback, a bytearray for where the last search ended, an empty dict.
; An entry is a tuple that starts with its code, whose first three words are the offset of its first instruction,
; the number of its registers, and that number together with the objects that it may own.
define ptr @dispatch(ptr %table, ptr %arguments, ptr %keywords) {
start:
  %stack = alloca [$STACK_WORDS x i64], align 64
  %items = getelementptr i8, ptr %table, i64 $TUPLE_ITEMS
  %entries = load ptr, ptr %items
  %fallback.at = getelementptr ptr, ptr %items, i64 1
  %memory.at = getelementptr ptr, ptr %items, i64 2
  %memory = load ptr, ptr %memory.at
  %cursor.at.at = getelementptr i8, ptr %memory, i64 $BYTEARRAY_DATA
  %cursor.at = load ptr, ptr %cursor.at.at
  %cursor = load i64, ptr %cursor.at
  %count.at = getelementptr i8, ptr %entries, i64 $SIZE
  %list.at = getelementptr i8, ptr %entries, i64 $LIST_ITEMS
  %empty.at = getelementptr ptr, ptr %items, i64 3
  %empty = load ptr, ptr %empty.at
  %no.keywords = icmp eq ptr %keywords, null
  %dictionary = select i1 %no.keywords, ptr %empty, ptr %keywords
  br label %search

search:
  ; The search starts at the last entry used, so a repeated call and a cycle of calls are both found at once.
  %tried = phi i64 [0, %start], [%tried.next, %rejected]
  %wanted = phi i64 [%cursor, %start], [%position.next, %rejected]
  %count = load i64, ptr %count.at
  %exhausted = icmp sge i64 %tried, %count
  br i1 %exhausted, label %fall.back, label %open
fall.back:
  %fallback = load ptr, ptr %fallback.at
  %answer = tail call ptr @PyObject_Call(ptr %fallback, ptr %arguments, ptr %keywords)
  ret ptr %answer
open:
  %inside = icmp slt i64 %wanted, %count
  %position = select i1 %inside, i64 %wanted, i64 0
  %list = load ptr, ptr %list.at
  %entry.at = getelementptr ptr, ptr %list, i64 %position
  %entry = load ptr, ptr %entry.at
  %code.at = getelementptr i8, ptr %entry, i64 $TUPLE_ITEMS
  %code.object = load ptr, ptr %code.at
  %bytes = getelementptr i8, ptr %code.object, i64 $BYTES_DATA
  %offset = load i64, ptr %bytes
  %code = getelementptr i8, ptr %bytes, i64 %offset
  %words.at = getelementptr i64, ptr %bytes, i64 2
  %words = load i64, ptr %words.at
  %is.small = icmp ule i64 %words, $STACK_WORDS
  br i1 %is.small, label %begin, label %make.room
make.room:
  %room.bytes = shl i64 %words, 3
  %room = call ptr @PyMem_Malloc(i64 %room.bytes)
  %no.room = icmp eq ptr %room, null
  br i1 %no.room, label %rejected, label %begin
begin:
  %registers = phi ptr [%stack, %open], [%room, %make.room]
  %heap = phi ptr [null, %open], [%room, %make.room]
  %register.count.at = getelementptr i64, ptr %bytes, i64 1
  %register.count = load i64, ptr %register.count.at
  %owned = getelementptr i64, ptr %registers, i64 %register.count
  %keywords.register = getelementptr i64, ptr %registers, i64 1
  %entry.register = getelementptr i64, ptr %registers, i64 2
  %self.register = getelementptr i64, ptr %registers, i64 3
  store ptr %arguments, ptr %registers
  store ptr %dictionary, ptr %keywords.register
  store ptr %entry, ptr %entry.register
  store ptr %registers, ptr %self.register
  br label %step

step:
  %pc = phi ptr [%code, %begin], [%next, %set], [%next, %test], [%next, %keep], [%next, %store]
  %held = phi i64 [0, %begin], [%held, %set], [%held, %test], [%held.more, %keep], [%held, %store]
  %next = getelementptr i32, ptr %pc, i64 5
  %a.number.at = getelementptr i32, ptr %pc, i64 2
  %a.number = load i32, ptr %a.number.at
  %a.fixed = icmp slt i32 %a.number, 0
  %a.base = select i1 %a.fixed, ptr %code, ptr %registers, !unpredictable !{}
  %a.at = getelementptr i64, ptr %a.base, i32 %a.number
  %a = load i64, ptr %a.at
  %b.number.at = getelementptr i32, ptr %pc, i64 3
  %b.number = load i32, ptr %b.number.at
  %b.fixed = icmp slt i32 %b.number, 0
  %b.base = select i1 %b.fixed, ptr %code, ptr %registers, !unpredictable !{}
  %b.at = getelementptr i64, ptr %b.base, i32 %b.number
  %b = load i64, ptr %b.at
  %c.number.at = getelementptr i32, ptr %pc, i64 4
  %c.number = load i32, ptr %c.number.at
  %c.fixed = icmp slt i32 %c.number, 0
  %c.base = select i1 %c.fixed, ptr %code, ptr %registers, !unpredictable !{}
  %c.at = getelementptr i64, ptr %c.base, i32 %c.number
  %c = load i64, ptr %c.at
  %pointer = inttoptr i64 %a to ptr
  %field = getelementptr i8, ptr %pointer, i64 %b
  %operation = load i32, ptr %pc
  switch i32 %operation, label %impossible [
    i32 0, label %load       i32 1, label %expect      i32 2, label %expect.int   i32 3, label %array
    i32 4, label %equal      i32 5, label %ordered     i32 6, label %outside      i32 7, label %affine
    i32 8, label %divide     i32 9, label %minimum     i32 10, label %maximum     i32 11, label %call
    i32 12, label %call.wide i32 13, label %own        i32 14, label %store       i32 15, label %to.double
    i32 16, label %to.float  i32 17, label %round.up   i32 18, label %launch
  ]
impossible:
  unreachable

load:
  %loaded = load i64, ptr %field
  br label %set
affine:
  %product = mul i64 %a, %b
  %sum = add i64 %product, %c
  br label %set
divide:
  %divisor = call i64 @llvm.smax.i64(i64 %b, i64 1)
  %truncated = sdiv i64 %a, %divisor
  %remainder = srem i64 %a, %divisor
  %borrow = ashr i64 %remainder, 63
  %quotient = add i64 %truncated, %borrow
  br label %set
minimum:
  %smaller = call i64 @llvm.smin.i64(i64 %a, i64 %b)
  br label %set
maximum:
  %larger = call i64 @llvm.smax.i64(i64 %a, i64 %b)
  br label %set
round.up:
  %mask = sub i64 0, %b
  %negated = sub i64 0, %a
  %masked = and i64 %negated, %mask
  %rounded = sub i64 0, %masked
  br label %set
to.double:
  %converted = sitofp i64 %a to double
  %double.bits = bitcast double %converted to i64
  br label %set
to.float:
  %double = bitcast i64 %a to double
  %float = fptrunc double %double to float
  %float.word = bitcast float %float to i32
  %float.bits = zext i32 %float.word to i64
  br label %set
call:
  %returned = call i64 %pointer(i64 %b, i64 %c)
  br label %set
call.wide:
  %cells = inttoptr i64 %b to ptr
  %eight = load [8 x i64], ptr %cells
  %x0 = extractvalue [8 x i64] %eight, 0
  %x1 = extractvalue [8 x i64] %eight, 1
  %x2 = extractvalue [8 x i64] %eight, 2
  %x3 = extractvalue [8 x i64] %eight, 3
  %x4 = extractvalue [8 x i64] %eight, 4
  %x5 = extractvalue [8 x i64] %eight, 5
  %x6 = extractvalue [8 x i64] %eight, 6
  %x7 = extractvalue [8 x i64] %eight, 7
  %made = call i64 %pointer(i64 %x0, i64 %x1, i64 %x2, i64 %x3, i64 %x4, i64 %x5, i64 %x6, i64 %x7)
  br label %set
set:
  %value = phi i64 [%loaded, %load], [%sum, %affine], [%quotient, %divide], [%smaller, %minimum],
    [%larger, %maximum], [%double.bits, %to.double], [%float.bits, %to.float], [%returned, %call], [%made, %call.wide],
    [%rounded, %round.up], [%data, %array.fits]
  %number.at = getelementptr i32, ptr %pc, i64 1
  %number = load i32, ptr %number.at
  %register = getelementptr i64, ptr %registers, i32 %number
  store i64 %value, ptr %register
  br label %step
store:
  store i64 %c, ptr %field
  br label %step

expect:
  %word = load i64, ptr %field
  %same.word = icmp eq i64 %word, %c
  br label %test
expect.int:
  %int = load i32, ptr %field
  %wanted.int = trunc i64 %c to i32
  %same.int = icmp eq i32 %int, %wanted.int
  br label %test
equal:
  %same = icmp eq i64 %a, %b
  br label %test
ordered:
  %in.order = icmp sle i64 %a, %b
  br label %test
outside:
  %distance = sub i64 %a, %b
  %far = icmp uge i64 %distance, %c
  br label %test
test:
  %holds = phi i1 [%same.word, %expect], [%same.int, %expect.int], [%same, %equal], [%in.order, %ordered],
    [%far, %outside]
  br i1 %holds, label %step, label %reject

array:
  ; The template has the class, the rank, the element type and the flags, then each extent with its stride.
  %template = getelementptr i64, ptr %code, i64 %b
  %class.at = getelementptr i8, ptr %pointer, i64 $TYPE
  %class = load i64, ptr %class.at
  %wanted.class = load i64, ptr %template
  %is.array = icmp eq i64 %class, %wanted.class
  br i1 %is.array, label %array.kind, label %reject
array.kind:
  %header = load [4 x i64], ptr %template
  %wanted.rank = extractvalue [4 x i64] %header, 1
  %wanted.type = extractvalue [4 x i64] %header, 2
  %wanted.flags = extractvalue [4 x i64] %header, 3
  %rank.at = getelementptr i8, ptr %pointer, i64 $RANK
  %rank.int = load i32, ptr %rank.at
  %rank = zext i32 %rank.int to i64
  %dtype.at = getelementptr i8, ptr %pointer, i64 $DTYPE
  %dtype = load ptr, ptr %dtype.at
  %type.at = getelementptr i8, ptr %dtype, i64 $DTYPE_IDENTITY
  %type = load i64, ptr %type.at
  %flags.at = getelementptr i8, ptr %pointer, i64 $FLAGS
  %flags.int = load i32, ptr %flags.at
  %flags = zext i32 %flags.int to i64
  %present = and i64 %flags, %wanted.flags
  %same.rank = icmp eq i64 %rank, %wanted.rank
  %same.type = icmp eq i64 %type, %wanted.type
  %same.flags = icmp eq i64 %present, %wanted.flags
  %same.elements = and i1 %same.rank, %same.type
  %same.kind = and i1 %same.elements, %same.flags
  %extents.at = getelementptr i8, ptr %pointer, i64 $SHAPE
  %extents = load ptr, ptr %extents.at
  %strides.at = getelementptr i8, ptr %pointer, i64 $STRIDES
  %strides = load ptr, ptr %strides.at
  br i1 %same.kind, label %array.axes, label %reject
array.axes:
  %axis = phi i64 [0, %array.kind], [%axis.next, %array.axis]
  %all.axes = icmp eq i64 %axis, %rank
  br i1 %all.axes, label %array.fits, label %array.axis
array.axis:
  %axis.next = add i64 %axis, 1
  %pair.at = getelementptr [2 x i64], ptr %template, i64 %axis, i64 4
  %pair = load [2 x i64], ptr %pair.at
  %wanted.extent = extractvalue [2 x i64] %pair, 0
  %wanted.stride = extractvalue [2 x i64] %pair, 1
  %extent.at = getelementptr i64, ptr %extents, i64 %axis
  %extent = load i64, ptr %extent.at
  %stride.at = getelementptr i64, ptr %strides, i64 %axis
  %stride = load i64, ptr %stride.at
  %same.extent = icmp eq i64 %extent, %wanted.extent
  %any.extent = icmp eq i64 %wanted.extent, $ANY
  %same.stride = icmp eq i64 %stride, %wanted.stride
  %any.stride = icmp eq i64 %wanted.stride, $ANY
  %extent.fits = or i1 %same.extent, %any.extent
  %stride.fits = or i1 %same.stride, %any.stride
  %axis.fits = and i1 %extent.fits, %stride.fits
  br i1 %axis.fits, label %array.axes, label %reject
array.fits:
  %data.at = getelementptr i8, ptr %pointer, i64 $DATA
  %data = load i64, ptr %data.at
  br label %set

own:
  ; The fallback meets the same failed allocation, and says what it was for.
  %failed = icmp eq ptr %pointer, null
  br i1 %failed, label %out.of.memory, label %keep
keep:
  %place = getelementptr ptr, ptr %owned, i64 %held
  store ptr %pointer, ptr %place
  %held.more = add i64 %held, 1
  br label %step
out.of.memory:
  call void @PyErr_Clear()
  br label %reject
reject:
  call void @drop(ptr %owned, i64 %held, ptr %heap)
  br label %rejected
rejected:
  %tried.next = add i64 %tried, 1
  %position.next = add i64 %position, 1
  br label %search

launch:
  ; The entry's second item raises the error for a status, and for the culprit that a check left in the first slot.
  store i64 %position, ptr %cursor.at
  call void @Py_IncRef(ptr %entry)
  %kernel.at = getelementptr ptr, ptr %code, i64 %a
  %kernel = load ptr, ptr %kernel.at
  %context = getelementptr ptr, ptr %kernel.at, i64 1
  %thread = call ptr @PyEval_SaveThread()
  %status = call i32 %kernel(ptr %b.at, ptr %context)
  call void @PyEval_RestoreThread(ptr %thread)
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %succeed, label %raise
succeed:
  %result = inttoptr i64 %c to ptr
  call void @Py_IncRef(ptr %result)
  br label %finish
raise:
  %raiser.at = getelementptr ptr, ptr %code.at, i64 1
  %raiser = load ptr, ptr %raiser.at
  %culprit = load i64, ptr %b.at
  %nothing = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %raiser, ptr @int.and.long, i32 %status, i64 %culprit)
  br label %finish
finish:
  %outcome = phi ptr [%result, %succeed], [%nothing, %raise]
  call void @drop(ptr %owned, i64 %held, ptr %heap)
  call void @Py_DecRef(ptr %entry)
  ret ptr %outcome
}

define internal void @drop(ptr %owned, i64 %count, ptr %heap) {
entry:
  br label %check
check:
  %left = phi i64 [%count, %entry], [%fewer, %release]
  %none = icmp eq i64 %left, 0
  br i1 %none, label %done, label %release
release:
  %fewer = sub i64 %left, 1
  %place = getelementptr ptr, ptr %owned, i64 %fewer
  %object = load ptr, ptr %place
  call void @Py_DecRef(ptr %object)
  br label %check
done:
  %on.stack = icmp eq ptr %heap, null
  br i1 %on.stack, label %leave, label %free
free:
  call void @PyMem_Free(ptr %heap)
  br label %leave
leave:
  ret void
}
