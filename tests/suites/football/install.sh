# The real engine. Its wheel takes about 13 CPU-minutes to build, so it is kept in the cache.
# The wheel links to these libraries, so they are needed even when it is there.
packages=(
  cmake build-essential python3-dev libgl1-mesa-dev libegl-dev libsdl2-dev libsdl2-image-dev
  libsdl2-ttf-dev libsdl2-gfx-dev libboost-python-dev libboost-thread-dev libboost-system-dev
  libboost-filesystem-dev
)
installed=$(dpkg-query -W -f '${Status}\n' "${packages[@]}" 2>/dev/null | grep -c 'ok installed' || true)
if [ "$installed" -lt ${#packages[@]} ]; then
  as_root=()
  [ "$(id -u)" -eq 0 ] || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${packages[@]}"
fi

pip install -q -c constraints.txt absl-py gym opencv-python-headless psutil pygame-ce scipy six \
  setuptools wheel

wheels=$VECENV_CACHE/wheels
pattern=$wheels/gfootball-2.10.2-$(python -c 'import sys; print("cp%d%d" % sys.version_info[:2])')-*.whl
if ! compgen -G "$pattern" >/dev/null; then
  pip wheel -q --no-deps --no-build-isolation -w "$wheels" gfootball==2.10.2
fi
# Its declared dependencies would bring a gym that it cannot use.
pip install -q --no-deps "$(compgen -G "$pattern" | head -n 1)"
