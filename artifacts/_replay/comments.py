"""Comments for generated code that say in which module and on which line its calls were made."""

import linecache

from .._host.sites import Site
from .._host.user_files import relative_name
from .._playback.tape import Call, ModuleSpan
from .._scene.scene import Scene
from .._values.text import one_line

_MAX_COMMENT = 150


class Comments:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._place: object = None
        self._site: Site | None = None
        self._written: dict[tuple[str, Site | None, bool], str] = {}

    def before(self, call: Call) -> str | None:
        """None if it was made where the last one was; empty if nothing is known of the place."""
        place = (call.span, call.site, call.library_site)
        if place == self._place:
            return None
        self._place = place
        # A library's line says more than the user's one call into that library.
        site = call.site if call.library_site is None or call.span is None else call.library_site
        return self.about(call.span, site)

    def about(self, span: ModuleSpan | None, site: Site | None) -> str:
        module = "" if span is None else type(span.module).__name__
        key = (
            f"{span.path} ({module})" if span and span.path else module,
            site,
            site != self._site,
        )
        self._site = site or self._site
        if key not in self._written:
            self._written[key] = self._write(*key)
        return self._written[key]

    def _write(self, module: str, site: Site | None, with_code: bool) -> str:
        parts = [module] if module else []
        if site is not None:
            where = relative_name(site.file, self._scene.project_root)
            code = linecache.getline(site.file, site.line).strip()
            parts.append(f"{where}:{site.line}" + (f": {code}" if code and with_code else ""))
        safe = [one_line(self._scene.redactor.text(part, python=True)) for part in parts]
        return f"# {', '.join(part[:_MAX_COMMENT] for part in safe)}" if safe else ""
