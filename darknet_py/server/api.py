"""The routes of `darknet serve`."""

import functools
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import Any

import cv2
from fastapi import Request, Response
from fastapi.responses import HTMLResponse, JSONResponse

from .. import __version__
from ..errors import DarknetError, checked_choice, checked_fraction
from ..network import model_of
from ..tasks.detections import Detections
from ..tasks.detector import Detector
from ..vision.drawing import Style
from ..vision.pictures import Source, as_picture, encode
from ..vision.resize import scaled_to_fit
from .access import Access, key_in
from .app import App
from .deepstack import deepstack_answer
from .intake import Intake, Job
from .limits import Limits
from .uploads import Fields, Uploads

_LEAST_THRESH = 0.001  # at 0, every class of every box is reported, which holds up other clients for seconds
_FORMATS = {"json": "application/json", "jpg": "image/jpeg", "png": "image/png"}
_DRAWING_BYTES = {"json": 0, "jpg": 6, "png": 9}  # a pixel: the canvas, and the picture or its file twice
_PREVIEW_SIDE = 2048
_NOTHING_FROM_OUTSIDE = "default-src 'unsafe-inline' blob: data:; connect-src 'self'"


def detection_app(
    detector: Detector,
    style: Style,
    access: Access,
    limits: Limits,
    on_result: Callable[[Detections], object] = lambda found: None,
) -> App:
    app = App(access)
    uploads, channels = Uploads(access, limits), detector.network.input_shape[0]
    intake = Intake(uploads, limits, channels)
    page = files(__package__).joinpath("page.html").read_bytes()

    def look(picture: Source, thresh: float | None) -> Detections:
        on_result(found := detector(picture, thresh))
        return found

    def as_deepstack(fields: Fields) -> Job:
        find = functools.partial(look, thresh=_threshold(fields, "min_confidence"))
        return Job(lambda picture: JSONResponse(deepstack_answer(find, picture, channels)))

    def as_ours(fields: Fields) -> Job:
        thresh = _threshold(fields, "thresh")
        kind = checked_choice("format", fields.get("format", "json"), _FORMATS)

        def run(picture: bytes) -> Response:
            if kind == "json":
                return Response(look(picture, thresh).to_json(), media_type=_FORMATS[kind])
            canvas = look(picture, thresh).draw(*style)
            return Response(encode(canvas, f".{kind}"), media_type=_FORMATS[kind])

        return Job(run, _DRAWING_BYTES[kind])

    @app.post("/v1/vision/custom/list")
    async def models(request: Request) -> Response:
        async with uploads.received(request):  # whose form may hold the key
            return JSONResponse({"success": True, "models": [_model_path(detector).stem]})

    @app.post("/v1/vision/detection")
    @app.post("/v1/vision/custom/{any_name}")
    async def deepstack(request: Request) -> Response:
        return await intake.answer(request, as_deepstack)

    @app.post("/v1/detect")
    async def detect(request: Request) -> Response:
        return await intake.answer(request, as_ours)

    @app.post("/v1/preview")
    async def preview(request: Request) -> Response:
        return await intake.answer(request, lambda fields: Job(_preview))

    @app.api_route("/health", methods=["GET", "HEAD"])
    async def health(request: Request) -> Response:
        facts = _facts(detector) | {"limits": limits._asdict(), "queued": intake.queued}
        return JSONResponse({"status": "ok", **(facts if access.is_key(key_in(request)) else {})})

    @app.api_route("/", methods=["GET", "HEAD"])
    async def home() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": _NOTHING_FROM_OUTSIDE})

    return app


def _threshold(fields: Fields, name: str) -> float | None:
    if not fields.get(name):
        return None
    try:
        return max(checked_fraction(name, float(fields[name])), _LEAST_THRESH)
    except ValueError:
        raise DarknetError(f"{name} must be a number from 0 to 1, not {fields[name]!r}") from None


def _preview(data: bytes) -> Response:
    """The picture that the boxes refer to. A browser reads fewer formats, and turns some differently."""
    picture = as_picture(data)
    if max(picture.shape) > _PREVIEW_SIDE:
        size = scaled_to_fit(picture, (_PREVIEW_SIDE, _PREVIEW_SIDE))
        picture = cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
    return Response(encode(picture, ".jpg"), media_type=_FORMATS["jpg"])


def _model_path(detector: Detector) -> Path:
    return Path(model_of(detector.network).cfg_path or "")


def _facts(detector: Detector) -> dict[str, Any]:
    network = detector.network
    return {
        "version": __version__,
        "model": _model_path(detector).name,
        "size": network.input_shape[:0:-1],
        "names": list(detector.class_names),
        "dialect": network.dialect,
        "backend": network.backend,
        **{name: getattr(detector, name) for name in ("thresh", "nms", "agnostic_nms", "letter_box", "tile")},
    }
