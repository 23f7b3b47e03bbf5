import av
from hypothesis import given
from hypothesis import strategies as st

from streamer.relay.codec import Encoder
from streamer.relay.colour import convert_to_yuv_frame
from streamer.relay.label import FrameLabel, add_label, read_label
from tests.relay.frames import make_texture

START_CODE_LIKE_BYTES = st.lists(st.sampled_from([0, 0, 0, 1, 3, 0x65, 0x80, 0xFF]), max_size=600).map(bytes)


@given(st.integers(0, 2**63), st.integers(0, 2**63), START_CODE_LIKE_BYTES)
def test_any_label_round_trips_and_ffmpeg_reads_it_as_user_data(serial, frame_id, note):
    unit, _ = Encoder((16, 16), 100_000, 30).encode(convert_to_yuv_frame(make_texture((16, 16))), True)
    label = FrameLabel(serial, frame_id, True, note)
    unit = add_label(unit, label)
    assert read_label(unit) == label
    decoder = av.CodecContext.create("h264", "r")
    (frame,) = decoder.decode(av.Packet(unit)) + decoder.decode(None)
    assert bytes(frame.side_data[:][-1]).endswith(note)
