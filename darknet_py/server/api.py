"""The routes of `darknet serve`."""

from collections.abc import Callable
from importlib.resources import files
from operator import itemgetter
from pathlib import Path
from typing import Any

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, JSONResponse

from .. import __version__
from ..errors import DarknetError, checked_choice, checked_fraction
from ..network import model_of
from ..tasks.detections import Detections
from ..tasks.detector import Detector
from ..vision.boxes import pixel_bounds
from ..vision.drawing import Style
from ..vision.pictures import encode
from .hosting import App
from .intake import Fields, Intake, Job, Limits

_LEAST_THRESH = 0.001  # at 0, every class of every box is reported, which holds up other clients for seconds
_EDGES = "x_min", "y_min", "x_max", "y_max"
_FORMATS = {"json": "application/json", "jpg": "image/jpeg", "png": "image/png"}
_NOTHING_FROM_OUTSIDE = "default-src 'unsafe-inline' blob: data:; connect-src 'self'"


def detection_app(
    detector: Detector,
    style: Style,
    api_key: str | None,
    limits: Limits,
    on_result: Callable[[Detections], object] = lambda found: None,
) -> App:
    app = App(api_key)
    intake = Intake(app, limits)
    page = files(__package__).joinpath("page.html").read_bytes()

    def look(picture: bytes, thresh: float | None) -> Detections:
        on_result(found := detector(picture, thresh))
        return found

    def as_deepstack(fields: Fields) -> Job:
        thresh = _threshold(fields, "min_confidence")
        return lambda picture: JSONResponse(_in_deepstack_form(look(picture, thresh)))

    def as_ours(fields: Fields) -> Job:
        thresh = _threshold(fields, "thresh")
        kind = checked_choice("format", fields.get("format", "json"), _FORMATS)

        def job(picture: bytes) -> Response:
            found = look(picture, thresh)
            body = found.to_json() if kind == "json" else encode(found.draw(*style), f".{kind}")
            return Response(body, media_type=_FORMATS[kind])

        return job

    @app.post("/v1/vision/detection")
    @app.post("/v1/vision/custom/{any_name}")
    async def deepstack(request: Request) -> Response:
        return await intake.answer(request, as_deepstack)

    @app.post("/v1/detect")
    async def detect(request: Request) -> Response:
        return await intake.answer(request, as_ours)

    @app.get("/health")
    async def health(request: Request) -> Response:
        facts = _facts(detector) | {"limits": limits._asdict(), "queued": intake.queued}
        return JSONResponse({"status": "ok", **(facts if app.admits(request) else {})})

    @app.get("/")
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


def _in_deepstack_form(found: Detections) -> dict[str, Any]:
    """Best first, since Frigate stops reading at the first weak one."""
    boxes = pixel_bounds(found.xyxy, *found.size).tolist()
    predictions = [
        {"label": name, "confidence": confidence, **dict(zip(_EDGES, box, strict=True))}
        for name, confidence, box in zip(found.names, found.confidence.tolist(), boxes, strict=True)
    ]
    return {"success": True, "predictions": sorted(predictions, key=itemgetter("confidence"), reverse=True)}


def _facts(detector: Detector) -> dict[str, Any]:
    network = detector.network
    return {
        "version": __version__,
        "model": Path(model_of(network).cfg_path or "").name,
        "size": network.input_shape[:0:-1],
        "names": list(detector.class_names),
        "dialect": network.dialect,
        "backend": network.backend,
        **{name: getattr(detector, name) for name in ("thresh", "nms", "agnostic_nms", "letter_box", "tile")},
    }
