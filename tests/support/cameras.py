"""Stand-ins for cameras: a server on loopback, and a script in place of OpenCV and of the clock."""

import http.server
import threading
from contextlib import contextmanager, suppress

import cv2

from darknet_py.vision import capture, video
from darknet_py.vision.probe import Probe

from . import spots

RTP_TICK, MJPEG_TICK = 1 / 90_000, 1 / 25  # the time bases that FFmpeg reports


@contextmanager
def serving(body, content_type="application/octet-stream"):
    """Yields the host and port. `body(path)` gives the answer, or None for status 404.

    Bytes are sent with their length. An iterator's pieces are sent as they come, with no length.
    """

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if (data := body(self.path)) is None:
                self.send_error(404)
                return
            self.send_response(200)
            self.send_header("Content-Type", content_type)
            if isinstance(data, bytes):
                self.send_header("Content-Length", str(len(data)))
                data = [data]
            self.end_headers()
            with suppress(OSError):
                for piece in data:
                    self.wfile.write(piece)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class ScriptedCamera:
    """Every source but a video file is this camera, whose clock moves only as it is read or waited for.

    Each of `spells` is a time at which the camera comes up, and the seconds that each read then takes.
    After the last read of a spell it drops.
    """

    def __init__(self, monkeypatch, *spells, tick=RTP_TICK, length=-1, opening=0):
        self.now, self.sources = 0.0, []
        self.spells, self.tick, self.length, self.opening = list(spells), tick, length, opening
        self.exhausted = threading.Event()
        self._open_file = cv2.VideoCapture
        monkeypatch.setattr(cv2, "VideoCapture", self._connect)
        monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda _: True)
        monkeypatch.setattr(capture, "probe", lambda _: Probe(answered=True))
        monkeypatch.setattr(capture, "monotonic", lambda: self.now)
        monkeypatch.setattr(video, "monotonic", lambda: self.now)
        monkeypatch.setattr(video, "Event", lambda: _HastyEvent(self))

    def _connect(self, source, *_):
        if str(source).endswith(".mp4"):
            return self._open_file(source)
        self.sources.append(source)
        if not self.spells or self.now < self.spells[0][0]:
            return _Connection(self, None)
        self.now += self.opening
        return _Connection(self, list(self.spells.pop(0)[1]))


class _HastyEvent(threading.Event):
    def __init__(self, camera):
        super().__init__()
        self._camera = camera

    def wait(self, timeout):
        self._camera.now += timeout
        return self.is_set()


class _Connection:
    """It claims 10 frames a second, whatever it does."""

    def __init__(self, camera, reads):
        self._camera, self._reads, self._sent = camera, reads, 0

    def isOpened(self):
        return self._reads is not None

    def get(self, what):
        return {
            cv2.CAP_PROP_FPS: 10,
            cv2.CAP_PROP_POS_MSEC: 100 * (self._sent - 1),
            cv2.CAP_PROP_POS_AVI_RATIO: self._camera.tick,
            cv2.CAP_PROP_FRAME_COUNT: self._camera.length,
        }[what]

    def read(self):
        if not self._reads:
            self._camera.exhausted.set()
            return False, None
        self._camera.now += self._reads.pop(0)
        self._sent += 1
        return True, spots.picture((0, 0, spots.RED))

    def release(self):
        pass
