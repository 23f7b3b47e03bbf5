import numpy as np
import pillow_heif
import pytest
from PIL import Image

from streamer.errors import UserError
from streamer.sources.registry import open_source
from tests.relay.frames import compute_mean_error, make_numbered_image, read_image_number
from tests.sources.clips import read_frames

EXIF_ORIENTATION_TAG = 0x0112


def test_directory_plays_in_natural_order_and_skips_other_files(tmp_path):
    directory = tmp_path / "mes séances"
    (directory / "sub.png").mkdir(parents=True)
    suffixes = {1: "png", 2: "JPG", 9: "Jpeg", 10: "PNG", 11: "bmp", 20: "tiff", 100: "webp"}
    for number, suffix in suffixes.items():
        Image.fromarray(make_numbered_image(number)).save(directory / f"Frame {number}.{suffix}", quality=98)
    for unrelated_name in ("Thumbs.db", "._Frame 1.png", "notes.txt", "Frame 3.png"):
        (directory / unrelated_name).write_text("stray")
    source = open_source(str(directory))
    frames = list(source.frames())
    assert [read_image_number(frame.rgb) for frame in frames] == list(suffixes)
    assert all(compute_mean_error(frame.rgb, make_numbered_image(read_image_number(frame.rgb))) < 3 for frame in frames)
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(7) / 30)
    assert "unreadable" in source.notice


def test_exif_rotation_alpha_and_16_bit_samples_are_converted(tmp_path):
    rgb = make_numbered_image(3)
    exif = Image.Exif()
    exif[EXIF_ORIENTATION_TAG] = 6
    Image.fromarray(np.rot90(rgb)).save(tmp_path / "1.jpg", exif=exif, quality=98)
    Image.fromarray(rgb).convert("RGBA").save(tmp_path / "2.png")
    Image.fromarray(rgb[..., 1].astype(np.uint16) * 257).save(tmp_path / "3.png")
    from_rotated, from_rgba, from_16_bit = (frame.rgb for frame in read_frames(tmp_path))
    assert compute_mean_error(from_rotated, rgb) < 3
    assert np.array_equal(from_rgba, rgb)
    assert np.array_equal(from_16_bit[..., 0], rgb[..., 1])


def save_tiled_heic(rgb, path):
    """Save `rgb` as a phone does: tiled, rotated by 90 degrees, with an EXIF orientation."""
    exif = Image.Exif()
    exif[EXIF_ORIENTATION_TAG] = 6
    pillow_heif.from_pillow(Image.fromarray(np.rot90(rgb))).save(path, exif=exif.tobytes(), quality=95, tile_size=64)
    assert b"grid" in path.read_bytes()


@pytest.mark.parametrize("name", ["IMG_1.HEIC", "renamed.jpg", "no suffix"])
def test_tiled_heic_is_read_complete_and_upright(tmp_path, name):
    save_tiled_heic(make_numbered_image(5), tmp_path / name)
    (frame,) = read_frames(tmp_path / name)
    assert compute_mean_error(frame.rgb, make_numbered_image(5)) < 3


def test_directory_mixes_formats_and_reports_unsupported_images(tmp_path):
    for number, suffix in enumerate(["jpg", "HEIC", "avif", "gif"]):
        Image.fromarray(make_numbered_image(number)).save(tmp_path / f"{number}.{suffix}", quality=95)
    Image.fromarray(make_numbered_image(9)).save(tmp_path / "9.dng", "TIFF")
    source = open_source(str(tmp_path))
    assert [read_image_number(frame.rgb) for frame in source.frames()] == [0, 1, 2, 3]
    assert "Skipped 1 unreadable file(s), the last being 9.dng" in source.notice


@pytest.mark.parametrize("suffix", ["gif", "webp", "png", "avif"])
def test_animation_keeps_its_frames_and_timestamps(tmp_path, suffix):
    first, *rest = (Image.fromarray(make_numbered_image(number)) for number in range(4))
    first.save(path := tmp_path / f"wave.{suffix}", save_all=True, append_images=rest, duration=[40, 40, 200, 40])
    source = open_source(str(path))
    frames = list(source.frames())
    assert [read_image_number(frame.rgb) for frame in frames] == [0, 1, 2, 3]
    assert [frame.time_s for frame in frames] == pytest.approx([0, 0.04, 0.08, 0.28])
    assert (source.fps, source.notice) == (pytest.approx(25), "")


def test_second_image_is_ignored_in_a_jpeg_but_read_in_an_mjpeg_stream(tmp_path):
    first, second = (Image.fromarray(make_numbered_image(number)) for number in (1, 2))
    first.save(tmp_path / "with gain map.jpg", "MPO", save_all=True, append_images=[second])
    with (tmp_path / "camera.mjpeg").open("wb") as stream:
        first.save(stream, "JPEG")
        second.save(stream, "JPEG")
    assert [read_image_number(frame.rgb) for frame in read_frames(tmp_path / "with gain map.jpg")] == [1]
    assert [read_image_number(frame.rgb) for frame in read_frames(tmp_path / "camera.mjpeg")] == [1, 2]


@pytest.mark.parametrize("suffix", ["jpg", "heic", "avif", "webp", "png"])
def test_truncated_image_is_rejected(tmp_path, suffix):
    Image.fromarray(make_numbered_image(1)).save(path := tmp_path / f"half.{suffix}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(UserError, match=r"truncated|no frame"):
        open_source(str(path))


def test_directory_without_images_is_rejected(tmp_path):
    (tmp_path / "clip.mp4").touch()
    with pytest.raises(UserError, match="no readable image"):
        open_source(str(tmp_path))


@pytest.mark.parametrize("size", [(8200, 2), (10_000, 10_000), (20_000, 10_000)])
@pytest.mark.filterwarnings("error")
def test_oversized_image_is_rejected(tmp_path, size):
    Image.new("1", size).save(tmp_path / "1.png")
    with pytest.raises(UserError, match="limit of 8192"):
        open_source(str(tmp_path))
