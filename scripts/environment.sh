# Set-up that scripts/demo, scripts/test and .ci/run share. Source it from bash.
#
# All that is built lives outside the clone, so that another clone reuses it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=${XDG_CACHE_HOME:-$HOME/.cache}/arrowfeed-build
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$build/target}
# Leaves libpython unlinked, as maturin does, so that plain cargo needs no Python development files.
export PYO3_BUILD_EXTENSION_MODULE=1
export PIP_DISABLE_PIP_VERSION_CHECK=1
# Container images often set this, and pytest would then rewrite every test module in every run.
unset PYTHONDONTWRITEBYTECODE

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

# install_once NAME KEY ARGUMENT...: runs pip install, unless its last run under NAME in this environment had this KEY.
# pip takes seconds to find that it has nothing to do.
install_once() {
    local stamp=$VIRTUAL_ENV/installed-$1 key=$2
    shift 2
    [[ $(cat "$stamp" 2>/dev/null) != "$key" ]] || return 0
    rm -f "$stamp"
    python -m pip install --quiet "$@"
    echo "$key" >"$stamp"
}

# install_package PROFILE [EXTRAS]: builds arrowfeed and installs it, with its dependencies.
# It goes in as a wheel, since an editable install would point into one clone and write the module there.
install_package() (
    wheels=$(mktemp -d "$build/wheel.XXXXXX")
    trap 'rm -rf "$wheels"' EXIT
    cd "$root"
    maturin='maturin>=1.9.4,<2'
    install_once maturin "$maturin" "$maturin"
    say "Building arrowfeed ($1 profile); the first build is long, and later ones reuse it"
    # The wheel never leaves this machine, so auditing and compressing it would only take time.
    maturin build --locked --profile "$1" --interpreter "$PYO3_PYTHON" --out "$wheels" \
        --auditwheel skip --compression-method stored >&2
    wheel=$(echo "$wheels"/*.whl)
    say "Installing it and its Python dependencies"
    # pip would keep an older build of the same version.
    python -m pip install --quiet --force-reinstall --no-deps "$wheel"
    install_once dependencies "${2:-} $(cksum <pyproject.toml)" "$wheel${2:+[$2]}"
)

# install_apart NAME PIN...: puts packages, without their dependencies, in the folder NAME of the virtual environment.
# It is for those that conflict with the tests' other packages. Only a test that asks for the folder sees them.
install_apart() (
    name=$1 folder=$VIRTUAL_ENV/$1
    shift
    [[ $(cat "$folder/pins" 2>/dev/null) != "$*" ]] || return 0
    say "Installing $* in the folder $name"
    rm -rf "$folder"
    python -m pip install --quiet --no-deps --only-binary :all: --target "$folder" "$@"
    echo "$*" >"$folder/pins"
)

# install_triton: installs NVIDIA's Triton server, where it can run.
# Its Python back end needs NumPy 1, which the tests' own packages refuse. The pyarrow is the oldest that is supported.
install_triton() {
    PYTHONPATH=$root/tests/python python -c 'import triton_support; exit(bool(triton_support.obstacle()))' || return 0
    install_apart triton nvidia-pytriton==0.7.0 numpy==1.26.4 pyarrow==18.1.0
}

# install_hadoop: puts Hadoop 2.7.3 in the folder hadoop of the virtual environment, for the tests' HDFS cluster.
# This is the last release of pyspark whose archive has the servers' jars.
install_hadoop() (
    pin=pyspark==2.4.8 folder=$VIRTUAL_ENV/hadoop
    [[ $(cat "$folder/pins" 2>/dev/null) != "$pin" ]] || return 0
    say "Installing Hadoop from $pin in the folder hadoop"
    rm -rf "$folder"
    python -m pip download --quiet --no-deps --dest "$folder/archive" "$pin"
    tar -xzf "$folder"/archive/*.tar.gz -C "$folder/archive" --strip-components 1
    needed=(commons hadoop-{auth,common,hdfs} guava htrace jackson-{core,mapper}-asl javax.{servlet,ws.rs} jetty log4j
        netty-all protobuf slf4j xmlenc)
    for name in "${needed[@]}"; do
        mv "$folder/archive/deps/jars/$name"-*.jar "$folder"
    done
    rm -rf "$folder/archive"
    echo "$pin" >"$folder/pins"
)

# start_background COMMAND...: runs a command, or a function, beside the script. There can be one at a time.
# finish_background waits for it, prints its output, and gives its status. If the script ends first, so does it.
start_background() {
    background_log=$(mktemp)
    # Job control gives the command a process group to stop, and keeps it from inheriting an ignored SIGINT.
    set -m
    "$@" </dev/null >"$background_log" 2>&1 &
    background_job=$!
    set +m
    trap 'kill -- "-$background_job" 2>/dev/null || true; rm -f "$background_log"' EXIT
}

finish_background() {
    local status=0
    wait "$background_job" || status=$?
    trap - EXIT
    cat "$background_log"
    rm -f "$background_log"
    return $status
}
