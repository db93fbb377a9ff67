"""The cloud and its cameras in a browser: the overview at once, and detail as the user comes closer."""

from __future__ import annotations

import threading
import time
from typing import Any

import numpy as np
import viser
from scipy.spatial.transform import Rotation

from distmvs.errors import DistmvsError
from distmvs.export.workers import Workers
from distmvs.report import pictures
from distmvs.report.detail import Detail, Standpoint
from distmvs.report.findings import is_weak
from distmvs.report.overview import Overview
from distmvs.report.server import PrivateServer
from distmvs.result import Result

_RADIUS = 10.0  # of the scene in the browser, whatever its unit
_SETTLE_SECONDS = 0.2
_PREVIEW_SECONDS = 1.5
_FRUSTUM_EDGES = [(0, 1), (0, 2), (0, 3), (0, 4), (1, 2), (2, 3), (3, 4), (4, 1)]


class Viewer:
    """Serves until `close`. The browser gets small, upright coordinates, since it works in float32."""

    def __init__(self, result: Result, port: int, show_progress: bool = False) -> None:
        self.overview = overview = Overview.of(result, Workers(show_progress=show_progress))
        self.origin = np.median(overview.xyz, axis=0)
        radius = float(np.quantile(np.linalg.norm(overview.xyz - self.origin, axis=1), 0.9)) or 1.0
        self.scale = _RADIUS / radius
        self.overview_spacing = result.point_spacing * np.sqrt(result.point_count / len(overview.xyz))
        self.detail = Detail(result, self.overview_spacing)
        self.sessions: dict[int, Session] = {}

        self.server = server = PrivateServer(port)
        server.gui.configure_theme(dark_mode=True, show_logo=False, show_share_button=False)
        server.scene.configure_environment_map(None)  # points are not lit, and lights delay the first picture
        server.scene.configure_default_lights(enabled=False, cast_shadow=False)
        server.initial_camera.position = (0, -1.25 * _RADIUS, 1.45 * _RADIUS)
        server.initial_camera.look_at = (0, 0, 0)
        server.initial_camera.fov = np.radians(55)
        if result.views:
            self._add_cameras(radius)
        server.on_client_connect(self._connect)
        server.on_client_disconnect(self._disconnect)

    def close(self) -> None:
        for session in list(self.sessions.values()):
            session.close()
        self.server.stop()

    def shown(self, xyz: np.ndarray) -> np.ndarray:
        """World points [..., 3] in the browser's frame."""
        return (xyz - self.origin) @ self.overview.axes.T * self.scale

    async def _connect(self, client: viser.ClientHandle) -> None:
        self.sessions[client.client_id] = Session(self, client)

    async def _disconnect(self, client: viser.ClientHandle) -> None:
        if session := self.sessions.pop(client.client_id, None):
            session.close()

    def _add_cameras(self, radius: float) -> None:
        views = list(self.overview.result.views.values())
        depth = radius * min(0.08, 0.4 / np.sqrt(len(views)))
        corners = np.array([[0.5, 0.5], [0, 0], [1, 0], [1, 1], [0, 1]])
        frusta = [
            view.camera.unproject(corners * (view.camera.width, view.camera.height), depth * np.array([0, 1, 1, 1, 1]))
            for view in views
        ]
        self.frusta = self.shown(self.overview.from_camera_frame(np.concatenate(frusta))).reshape(-1, 5, 3)
        colours = np.array([pictures.WEAK_CAMERA if is_weak(view) else pictures.CAMERA for view in views], np.uint8)
        lines = self.server.scene.add_line_segments(
            "/cameras",
            self.frusta[:, _FRUSTUM_EDGES].reshape(-1, 2, 3),
            colours.repeat(2 * len(_FRUSTUM_EDGES), axis=0).reshape(-1, 2, 3),
            thickness=1.2,
            thickness_units="screen",
        )
        toggle = self.server.gui.add_checkbox("Cameras", True)
        toggle.on_update(lambda _: setattr(lines, "visible", toggle.value))


class Session:
    """One browser. Its thread loads detail once the camera rests, and starts anew whenever that moves."""

    def __init__(self, viewer: Viewer, client: viser.ClientHandle) -> None:
        self._viewer, self._client = viewer, client
        self._moved, self._is_closed = threading.Event(), False
        self.pieces: dict[str, tuple[int, Any]] = {}  # the count and the handle of each chunk in the browser
        threading.Thread(target=self._follow, daemon=True).start()

    def close(self) -> None:
        self._is_closed = True
        self._moved.set()

    def _follow(self) -> None:
        viewer, client = self._viewer, self._client
        overview = viewer.overview
        xyz, spacing = viewer.shown(overview.xyz), viewer.overview_spacing
        self._add_points("/overview", xyz[::16], overview.rgb[::16], 4 * spacing)  # quick on a slow link or screen
        self._add_controls()
        time.sleep(_PREVIEW_SECONDS)
        self._base = self._add_points("/overview", xyz, overview.rgb, spacing)
        client.camera.min_orbit_distance = overview.result.point_spacing * viewer.scale
        client.camera.on_update(lambda _: self._moved.set())
        self._moved.set()
        while self._moved.wait() and not self._is_closed:
            self._moved.clear()
            if not self._moved.wait(_SETTLE_SECONDS):
                try:
                    self._refresh()
                except (DistmvsError, OSError) as error:
                    self._status.value = str(error)

    def _add_points(self, name: str, xyz: np.ndarray, rgb: np.ndarray, spacing: float, **placing: Any) -> Any:
        size = spacing * self._viewer.scale
        return self._client.scene.add_point_cloud(
            name, xyz, rgb, point_size=size, precision="float32", point_shading="flat", **placing
        )

    def _add_controls(self) -> None:
        gui, names = self._client.gui, list(self._viewer.overview.result.views)
        self._status: Any = gui.add_text("Points", "", disabled=True)
        if not names:
            return
        number = gui.add_slider("View", 1, max(len(names), 2), 1, 1)
        name: Any = gui.add_text("Photo", names[0], disabled=True)

        def look(_: object) -> None:
            index = min(int(number.value), len(names)) - 1
            name.value = names[index]
            eye, *corners = self._viewer.frusta[index]
            forward = np.mean(corners, axis=0) - eye
            forward /= np.linalg.norm(forward)
            offsets = self._viewer.shown(self._viewer.overview.xyz[::10]) - eye
            depths = offsets @ forward
            ahead = depths[np.argsort(-depths / np.linalg.norm(offsets, axis=1))[:20]]
            with self._client.atomic():
                self._client.camera.position = eye
                self._client.camera.look_at = eye + forward * max(float(np.median(ahead)), 0.01)

        number.on_update(look)
        gui.add_button("Look from this view").on_click(look)

    def _refresh(self) -> None:
        viewer, camera = self._viewer, self._client.camera
        axes, distance = viewer.overview.axes, float(np.linalg.norm(camera.look_at - camera.position))
        slope = np.tan(camera.fov / 2)
        standpoint = Standpoint(
            camera.position @ axes / viewer.scale + viewer.origin,
            (camera.look_at - camera.position) @ axes / distance,
            np.arctan(slope * np.hypot(1, camera.aspect)),
            camera.image_height / 2 / slope,
        )
        if not 1 / 2000 < camera.near / distance < 1 / 50:
            camera.near = distance / 300
        # Seen from close by, the overview's points would cover the detail.
        self._base.point_size = min(viewer.overview_spacing * viewer.scale, 1.5 * distance / standpoint.focal)

        turn, wanted = Rotation.from_matrix(axes).as_quat(scalar_first=True), set()
        for chunk, count, spacing in viewer.detail.pieces(standpoint):
            if self._moved.is_set():
                return
            wanted.add(chunk.name)
            if self.pieces.get(chunk.name, (0,))[0] != count:
                xyz, place = chunk.offsets[:count] * viewer.scale, viewer.shown(chunk.centre)
                handle = self._add_points(f"/{chunk.name}", xyz, chunk.rgb[:count], spacing, position=place, wxyz=turn)
                self.pieces[chunk.name] = (count, handle)
        for name in self.pieces.keys() - wanted:
            self.pieces.pop(name)[1].remove()
        in_detail = sum(count for count, _ in self.pieces.values())
        self._status.value = f"{len(viewer.overview.xyz):,} + {in_detail:,} in detail"
