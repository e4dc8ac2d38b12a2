# CMake reads this at llama.cpp's project(). That is after llama-cpp-python has forced the common
# library on, which overrides a -D. The library and its HTTP client serve llama.cpp's own programs.
set(LLAMA_BUILD_COMMON OFF CACHE BOOL "llama: build common utils library" FORCE)
