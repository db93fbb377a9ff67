"""How large an input may be. docs/inputs.md states the same figures."""

MAX_VIEWS = 1_000_000
MAX_SOLVED_PHOTOS = 20_000  # without poses
MAX_FILES = 5_000_000  # below the photos' or the masks' folder
MAX_NESTING = 64  # of folders, and of elements in XML
MAX_PHOTO_SIDE = 32_000  # OpenCV warps images of up to 32,767 pixels a side
MAX_PHOTO_PIXELS = 600_000_000
MAX_PHOTO_BYTES = 4 << 30
MAX_MODEL_BYTES = 64 << 30  # a file that is read in pieces: COLMAP's, and OpenSfM's tracks
MAX_JSON_BYTES = 4 << 30
MAX_XML_BYTES = 1 << 30
MAX_XML_ELEMENTS = 5_000_000
MAX_SMALL_FILE_BYTES = 1 << 20  # one MVSNet camera
MAX_GEOJSON_BYTES = 64 << 20
MAX_LINE_CHARACTERS = 64 << 20
MAX_NAME_BYTES = 4096
MAX_COORDINATE = 1e15
