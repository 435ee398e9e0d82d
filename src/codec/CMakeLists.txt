farspan_layer(codec
  SOURCES block.cpp cipher.cpp crc.cpp mend.cpp mixer.cpp reduce.cpp rows.cpp stripes.cpp
          value_cipher.cpp value_sums.cpp
  USES farspan_base PRIVATE OpenSSL::Crypto PkgConfig::isal)
target_include_directories(farspan_codec SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_sources(farspan_codec PRIVATE crc_avx2.cpp crc_avx512.cpp crc_sse.cpp gfni.cpp
    reduce_avx2.cpp xxh3_avx2.cpp xxh3_avx512.cpp)
  set_source_files_properties(reduce_avx2.cpp PROPERTIES COMPILE_OPTIONS "-mavx2;-mf16c")
  set_source_files_properties(crc_sse.cpp PROPERTIES COMPILE_OPTIONS "-msse4.2;-mpclmul")
  set_source_files_properties(crc_avx2.cpp PROPERTIES COMPILE_OPTIONS "-mavx2;-mpclmul;-mvpclmulqdq")
  set_source_files_properties(crc_avx512.cpp PROPERTIES COMPILE_OPTIONS "-mavx512f;-mvpclmulqdq")
  set_source_files_properties(gfni.cpp PROPERTIES COMPILE_OPTIONS "-mavx512bw;-mgfni")
  set_source_files_properties(xxh3_avx2.cpp PROPERTIES COMPILE_OPTIONS "-mavx2;-O3")
  # GCC 12 takes its own undefined vectors for mistakes.
  set_source_files_properties(xxh3_avx512.cpp PROPERTIES
    COMPILE_OPTIONS "-mavx512f;-O3;$<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>")
endif()
# A put's bytes are seldom cached, and this far ahead they are hashed a tenth faster.
set_source_files_properties(value_sums.cpp xxh3_avx2.cpp xxh3_avx512.cpp PROPERTIES
  COMPILE_DEFINITIONS XXH_PREFETCH_DIST=2048)
# Vectorised, and with no fused multiplication, which would round otherwise on some processors.
set_source_files_properties(rows.cpp PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=off")
