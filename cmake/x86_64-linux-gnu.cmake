# Builds for x86-64 Linux on an Arm machine, with Debian's g++-x86-64-linux-gnu.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR x86_64)
set(CMAKE_C_COMPILER x86_64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER x86_64-linux-gnu-g++)
# The cross compiler's loader must get its own libc. With the one that dpkg may have for x86_64, threads hang.
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-x86_64 -L /usr/x86_64-linux-gnu -E LD_LIBRARY_PATH=/usr/x86_64-linux-gnu/lib)

set(CPACK_DEBIAN_PACKAGE_ARCHITECTURE amd64)
