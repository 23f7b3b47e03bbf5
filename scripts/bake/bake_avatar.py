"""Write streamer/body/avatar.glb. docs/avatars.md lists the dependencies."""

from character import build_character

from streamer.body.avatar import DEFAULT_AVATAR_PATH
from streamer.body.gltf import encode_glb

if __name__ == "__main__":
    DEFAULT_AVATAR_PATH.write_bytes(encode_glb(build_character()))
