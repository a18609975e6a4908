# Builds for 64-bit Arm Linux with Debian's g++-aarch64-linux-gnu. ctest runs the result under qemu-user.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
# The cross compiler's loader must get its own libc. With the one that dpkg may have for aarch64, threads hang.
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH=/usr/aarch64-linux-gnu/lib)

set(CPACK_DEBIAN_PACKAGE_ARCHITECTURE arm64)
