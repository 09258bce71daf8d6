#!/usr/bin/env bash
# Makes the toolchain for a manylinux_2_28 wheel in FOLDER/portable, and in FOLDER/manylinux the libstdc++ that such a
# wheel links in the place of that toolchain's own: `wheel-toolchain.sh FOLDER`. It needs patchelf.
set -euo pipefail
tools=$(dirname "$0")
"$tools/conda-packages.sh" portable "$1/portable"
"$tools/conda-packages.sh" rhel8-libstdcxx "$1/rhel8-libstdcxx"
rm -rf "$1/manylinux"
mkdir "$1/manylinux"
cd "$1/manylinux"

# The extension shares the system's C++ runtime with nanobind's backend, since exceptions pass between them. So it
# links to the oldest one, and takes from the compiler's archive only what that lacks, as Red Hat's toolsets do.
echo "INPUT($1/rhel8-libstdcxx/lib/libstdc++.so.6 $("$1/portable/bin/c++" -print-file-name=libstdc++.a))" >libstdc++.so

# Highway prints float16 with a function from GCC 12's libgcc_s. Under another name, auditwheel packs that library too.
# Each patch writes a new file, since conda's are hard links into its cache.
cd "$1/portable/lib"
highway=$(realpath libhwy.so)
patchelf --set-soname libgcc_hwy.so.1 --output libgcc_hwy.so.1 libgcc_s.so.1
patchelf --replace-needed libgcc_s.so.1 libgcc_hwy.so.1 --output "$highway.new" "$highway"
mv "$highway.new" "$highway"
# auditwheel takes any symbol version GCC_* for the system's, so the packed library's is renamed on both sides.
LC_ALL=C sed -i 's/GCC_12\.0\.0/HWY_12.0.0/' libgcc_hwy.so.1 "$highway"
