import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from darknet_py.addresses import public_name, without_passwords

NAMES = {
    "rtsp://me:secret@camera:554/live": "rtsp://camera:554/live",
    "rtsp://me@example.com:se@cret@[::1]:554/live": "rtsp://[::1]:554/live",
    "rtsp://me:se/c#r?et@10.0.0.5/live": "rtsp://10.0.0.5/live",
    "rtsp://me:123/secret@camera/live": "rtsp://***",
    "rtsp://me:secret": "rtsp://***",
    "rtsp://me:secret@camera/cam/realmonitor?channel=2&subtype=0": "rtsp://camera/cam/realmonitor?channel=2&subtype=0",
    "http://10.0.0.5:88/videostream.cgi?user=me&pwd=se@cret": "http://10.0.0.5:88/videostream.cgi",
    "http://camera:88/videostream.cgi?user=me&pwd=se@cr.et": "http://***",
    "http://camera/flv?app=bcs&stream=channel0_main.bcs&user=me&password=secret": "http://camera/flv?stream=channel0_main.bcs",
    "http://camera/video.cgi?loginuse=me&loginpas=secret": "http://camera/video.cgi",
    "http://camera/image?pro_0&me&secret": "http://camera/image",
    "http://nvr/api/stream.mp4?src=rtsp://me:secret@camera/live": "http://nvr/api/stream.mp4",
    "rtsp://camera/user=me&password=secret&channel=1&stream=0.sdp": "rtsp://camera/?channel=1&stream=0.sdp",
    "rtsp://camera/channel=1_user=me_password=se_cret_stream=0.sdp": "rtsp://camera/?channel=1&stream=0.sdp",
    "http://camera/video?pwd=ab_channel=secret": "http://camera/video",
    "http://camera/video?pwd=ab_channel=12;id=34/ch=56&stream=1": "http://camera/video?stream=1",
    "rtsp://camera/password=ab_channel=secret_stream=1.sdp": "rtsp://camera/?stream=1.sdp",
    "rtsp://camera/0/me:secret/main": "rtsp://camera/0/",
    "rtsp://camera/live;auth=secret": "rtsp://camera/live",
    "http://camera/video/password/secret/1.mjpg": "http://camera/video/",
    "srt://camera:9000?passphrase=secret": "srt://camera:9000",
}  # fmt: skip


@pytest.mark.parametrize(("address", "name"), NAMES.items())
def test_an_address_loses_its_password_alone_or_in_a_sentence(address, name):
    assert public_name(address) == public_name(name) == name
    for sentence in ("cannot read {0}: it is gone", "'{0}' is not a number", "lost {0}, and then {0}."):
        assert without_passwords(sentence.format(address)) == sentence.format(name)


def test_a_pipeline_is_named_by_its_source():
    pipeline = 'rtspsrc location=rtsp://camera/live user-pw="se ! cret" ! decodebin ! appsink'
    assert public_name(pipeline) == "rtspsrc ! ... ! appsink"


@pytest.mark.parametrize(
    "mistake",
    [
        "/home/me/rtsp:/me:secret@camera/live",
        "rtsp:\\me:secret@camera\\live",
        "rtsp//me:secret@camera/live",
        "me:secret@10.0.0.5/live",
        "10.0.0.5/videostream.cgi?pwd=secret",
        "rtsp://me:my secret word@camera/live",
        'rtspsrc user-pw="my secret" ! decodebin',
    ],
)
def test_a_mistyped_address_loses_its_password_too(mistake):
    message = without_passwords(f"cannot read {mistake}: it is gone")
    assert "secret" not in message
    assert message.endswith(": it is gone")


@pytest.mark.parametrize(
    "text",
    [
        "https://pjreddie.com/media/files/yolov3.weights",
        "rtsp://10.0.0.5:554/Streaming/Channels/101",
        "C:\\photos\\dog@2x.png",
        "/srv/http/date=2024/12:30@1.5.mp4",
        "my.cfg:12: unknown key in bypass=1",
    ],
)
def test_other_text_is_left_alone(text):
    assert public_name(text) == without_passwords(text) == text


@given(
    st.sampled_from(
        [
            "rtsp://admin:{}@10.0.0.5:554/live",
            "rtsp://admin:{}@camera/live?channel=1",
            "http://10.0.0.5:88/video.cgi?user=admin&p={}",
            "http://camera:88/video.cgi?user=admin&p={}&channel=1",
            "rtsp://camera.local/user=admin_password={}_channel=1.sdp",
            "rtsp://admin:{0}@10.0.0.5/0/admin:{0}/main",
            'rtspsrc location=rtsp://camera user-pw="{}" ! appsink',
        ]
    ),
    st.lists(st.sampled_from(["QZ", "77", *string.punctuation, *" @/:=?#"]), min_size=1, max_size=8),
)
def test_no_piece_of_a_password_is_in_a_name(form, pieces):
    name = public_name(form.format("".join(pieces)))
    assert "QZ" not in name and "77" not in name
