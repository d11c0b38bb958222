# Set-up that scripts/demo, scripts/test and .ci/run share. Source it from bash.
#
# All that is built lives outside the clone, so that another clone reuses it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=${XDG_CACHE_HOME:-$HOME/.cache}/arrowfeed-build
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$build/target}
# Leaves libpython unlinked, as maturin does, so that plain cargo needs no Python development files.
export PYO3_BUILD_EXTENSION_MODULE=1
export PIP_DISABLE_PIP_VERSION_CHECK=1

say() { echo "==> $*" >&2; }
fail() { echo "error: $*" >&2; exit 1; }

# use_venv NAME: makes the virtual environment if need be, and puts it first on the PATH.
# Each command has its own, so that the debug module never replaces the release one.
use_venv() {
    local venv=$build/venv-$1 python=${PYTHON:-python3}
    command -v cargo >/dev/null || PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
    command -v cargo >/dev/null || fail "cargo was not found; install Rust from https://rustup.rs"
    # This also catches one whose making was cut short, or whose interpreter is gone.
    if ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null ||
            fail "Python 3.10 or later is needed; set PYTHON to one if it is not $python"
        say "Making a virtual environment in $venv"
        "$python" -m venv --clear "$venv"
    fi
    export VIRTUAL_ENV=$venv PATH=$venv/bin:$PATH PYO3_PYTHON=$venv/bin/python
}

# install_package PROFILE [EXTRAS]: builds arrowfeed and installs it, with its dependencies.
# It goes in as a wheel, since an editable install would point into one clone and write the module there.
install_package() (
    wheels=$(mktemp -d "$build/wheel.XXXXXX")
    trap 'rm -rf "$wheels"' EXIT
    cd "$root"
    python -m pip install --quiet 'maturin>=1.9.4,<2'
    say "Building arrowfeed ($1 profile); the first build is long, and later ones reuse it"
    # The wheel never leaves this machine, so auditing and compressing it would only take time.
    maturin build --locked --profile "$1" --interpreter "$PYO3_PYTHON" --out "$wheels" \
        --auditwheel skip --compression-method stored >&2
    wheel=$(echo "$wheels"/*.whl)
    say "Installing it and its Python dependencies"
    # pip would keep an older build of the same version.
    python -m pip install --quiet --force-reinstall --no-deps "$wheel"
    python -m pip install --quiet "$wheel${2:+[$2]}"
)

# install_triton: puts NVIDIA's Triton server, where it can run, in the folder "triton" of the virtual environment.
# Its Python back end needs NumPy 1, which the tests' own packages refuse. The pyarrow is the oldest that is supported.
install_triton() (
    folder=$VIRTUAL_ENV/triton
    pins=(nvidia-pytriton==0.7.0 numpy==1.26.4 pyarrow==18.1.0)
    [[ $(cat "$folder/pins" 2>/dev/null) != "${pins[*]}" ]] || return 0
    PYTHONPATH=$root/tests/python python -c 'import triton_support; exit(bool(triton_support.obstacle()))' || return 0
    say "Installing the Triton server"
    rm -rf "$folder"
    python -m pip install --quiet --no-deps --only-binary :all: --target "$folder" "${pins[@]}"
    echo "${pins[*]}" >"$folder/pins"
)
