; Whether an x86 CPU has the kernel's features, and the operating system saves their registers.

; LLVM has no intrinsic for cpuid, and can assemble only for the host, so these are machine code in a prologue.
;   53           push rbx              41 89 00     mov [r8], eax
;   49 89 D0     mov r8, rdx           41 89 58 04  mov [r8 + 4], ebx
;   89 F8        mov eax, edi          41 89 48 08  mov [r8 + 8], ecx
;   89 F1        mov ecx, esi          41 89 50 0C  mov [r8 + 12], edx
;   0F A2        cpuid                 5B           pop rbx
define void @cpuid(i32 %leaf, i32 %subleaf, ptr %registers) noinline prologue [26 x i8]
    c"\53\49\89\D0\89\F8\89\F1\0F\A2\41\89\00\41\89\58\04\41\89\48\08\41\89\50\0C\5B" {
  ret void
}

; eax, ebx, ecx and edx from the low bits up, or zeros if the CPU has no such leaf.
define i128 @leaf(i32 %leaf, i32 %subleaf) {
  %registers = alloca i128
  call void @cpuid(i32 0, i32 0, ptr %registers)
  %last = load i32, ptr %registers
  %exists = icmp ule i32 %leaf, %last
  call void @cpuid(i32 %leaf, i32 %subleaf, ptr %registers)
  %found = load i128, ptr %registers
  %answer = select i1 %exists, i128 %found, i128 0
  ret i128 %answer
}

define i1 @cpu_is_supported() {
entry:
  %words = alloca i192
  %leaf7.at = getelementptr i32, ptr %words, i64 2
  %leaf7.1.at = getelementptr i32, ptr %words, i64 4
  %xcr0.at = getelementptr i32, ptr %words, i64 5
  %leaf1 = call i128 @leaf(i32 1, i32 0)
  %leaf1.from.ecx = lshr i128 %leaf1, 64
  %leaf1.ecx.edx = trunc i128 %leaf1.from.ecx to i64
  store i64 %leaf1.ecx.edx, ptr %words
  %leaf7 = call i128 @leaf(i32 7, i32 0)
  %leaf7.from.ebx = lshr i128 %leaf7, 32
  %leaf7.ebx.ecx = trunc i128 %leaf7.from.ebx to i64
  store i64 %leaf7.ebx.ecx, ptr %leaf7.at
  %leaf7.1 = call i128 @leaf(i32 7, i32 1)
  %leaf7.1.eax = trunc i128 %leaf7.1 to i32
  store i32 %leaf7.1.eax, ptr %leaf7.1.at
  store i32 0, ptr %xcr0.at
  %osxsave = and i64 %leaf1.ecx.edx, u0x8000000
  %has.xcr0 = icmp ne i64 %osxsave, 0
  br i1 %has.xcr0, label %read.xcr0, label %compare
read.xcr0:
  %xcr0 = call i64 @llvm.x86.xgetbv(i32 0)
  %saved = trunc i64 %xcr0 to i32
  store i32 %saved, ptr %xcr0.at
  br label %compare
compare:
  %all = load i192, ptr %words
  %present = and i192 %all, $NEEDED
  %supported = icmp eq i192 %present, $NEEDED
  ret i1 %supported
}
