"""Photos as cameras write them, under the names that people give them, and their masks."""

import json
import os
import shutil
import unicodedata
from dataclasses import replace

import cv2
import numpy as np
import project_writers as writers
import pytest
from PIL import Image
from project_writers import blank_photos, save_photos, write_colmap

from distmvs.config import SceneConfig
from distmvs.errors import InputError, PhotoError
from distmvs.scene.lens import to_stored_photo
from distmvs.scene.loading import load_photo
from distmvs.scene.reading import read_scene


@pytest.fixture
def pixels(photos):
    return next(iter(photos.values()))


@pytest.fixture
def scene_of(tmp_path, posed):
    """Reads a project of the one photo in images/."""
    (tmp_path / "images").mkdir()

    def read(name, **changes):
        poses = {name: next(iter(posed.poses.values()))}
        return read_scene(write_colmap(tmp_path, replace(posed.without_points(), poses=poses, **changes)))

    return read


def tagged(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize("orientation", [3, 6, 8])
@pytest.mark.parametrize("name", ["a.jpg", "a.tif", "a.png"])
def test_the_orientation_tag_is_ignored(name, orientation, pixels, scene_of, tmp_path):
    save_photos(tmp_path / "images", {name: pixels})
    plain = load_photo(scene_of(name).views[0], 0)
    save_photos(tmp_path / "images", {name: pixels}, exif=tagged(orientation))
    assert Image.open(tmp_path / "images" / name).getexif()[0x0112] == orientation
    np.testing.assert_array_equal(load_photo(scene_of(name).views[0], 0).rgb, plain.rgb)


@pytest.mark.parametrize(("orientation", "turns"), [(6, 1), (8, 3)])
def test_photos_that_were_calibrated_upright_are_turned(orientation, turns, pixels, scene_of, tmp_path):
    stored = np.rot90(pixels, turns)
    save_photos(tmp_path / "images", {"a.png": stored}, exif=tagged(orientation))
    np.testing.assert_array_equal(cv2.imread(tmp_path / "images/a.png")[..., ::-1], pixels)
    view = scene_of("a.png").views[0]
    np.testing.assert_array_equal(load_photo(view, 0).rgb, pixels)
    np.testing.assert_array_equal(to_stored_photo(view, pixels), stored)


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
@pytest.mark.parametrize(("white", "is_grey"), [(65535, False), (4095, False), (4095, True), (255, True)])
def test_deep_photos_keep_their_tones(name, white, is_grey, pixels, scene_of, tmp_path):
    pixels = pixels[..., :1].repeat(3, -1) if is_grey else pixels
    deep = np.round(pixels[..., ::-1] * (white / 255)).astype(np.uint16)
    cv2.imwrite(tmp_path / "images" / name, deep[..., 0] if is_grey else deep)
    np.testing.assert_array_equal(load_photo(scene_of(name).views[0], 0).rgb, pixels)


def test_a_thermal_photos_narrow_band_is_stretched(pixels, scene_of, tmp_path):
    cv2.imwrite(tmp_path / "images/a.tif", 29000 + pixels[..., 0].astype(np.uint16) * 3)
    assert np.ptp(load_photo(scene_of("a.tif").views[0], 0).rgb) == 255


@pytest.mark.parametrize("kind", [np.uint8, np.uint16])
def test_transparent_pixels_are_masked(kind, pixels, scene_of, tmp_path):
    opaque = np.ones(pixels.shape[:2], bool)
    opaque[:50, :70] = False
    samples = np.dstack([pixels[..., ::-1].astype(int), 255 * opaque]) * (np.iinfo(kind).max // 255)
    cv2.imwrite(tmp_path / "images/a.png", samples.astype(kind))
    photo = load_photo(scene_of("a.png").views[0], 0)
    np.testing.assert_array_equal(photo.valid, opaque)
    np.testing.assert_array_equal(photo.rgb, pixels)


def test_a_downsized_photo_is_rescaled_with_a_notice_and_a_cropped_one_named(project, photos):
    first, second = list(photos)[:2]
    save_photos(project / "images", {first: photos[first][::2, ::2], second: photos[second][:200]})
    scene = read_scene(project)
    assert (scene.views[0].camera.width, scene.views[0].camera.fx, scene.views[1].camera.fx) == (160, 150, 300)
    assert scene.notes == (f"Calibrated at 320x240 but stored at 160x120, so the calibration is scaled: {first}",)
    assert list(scene.left_out) == [second] and "320x200" in scene.left_out[second]


@pytest.mark.parametrize("kind", ["colmap", "colmap_binary", "opensfm", "nerfstudio"])
def test_names_survive(kind, posed, tmp_path):
    names = ["flight 1/DJI (1).JPG", "é,#%.jpg", "照片 [2]*.jpg", "100MEDIA/DJI_0001.JPG", "101MEDIA/DJI_0001.JPG"]
    posed = posed.renamed([*names, "100MEDIA/DJI_0001.png"])
    blank_photos(tmp_path / "images", posed.poses, posed.size)
    scene = read_scene(writers.WRITERS[kind](tmp_path, posed))
    assert [view.name for view in scene.views] == sorted(posed.poses)
    assert len({load_photo(view, 0).key for view in scene.views}) == 6


def test_case_unicode_form_and_slashes_do_not_matter(posed, tmp_path):
    stored = ["a.jpg", unicodedata.normalize("NFD", "é.jpg"), "sub/c.jpg", "d.jpg", "E.jpg", "e.jpg"]
    blank_photos(tmp_path / "images", stored, posed.size)
    named = posed.renamed(["a.JPG", "é.jpg", "sub\\c.jpg", "./d.jpg", "E.jpg", "e.jpg"])
    scene = read_scene(write_colmap(tmp_path, named))
    poses = dict(zip(stored, posed.poses.values(), strict=True))
    assert len(scene.views) == 6
    for view in scene.views:
        np.testing.assert_allclose(view.camera.translation, poses[view.name][:3, 3])


def test_a_missing_photo_is_not_replaced_by_a_namesake(project):
    (project / "images/thumbnails").mkdir()
    shutil.copy(project / "images/00000001.png", project / "images/00000001.bmp")
    (project / "images/00000001.png").rename(project / "images/thumbnails/00000001.png")
    assert list(read_scene(project).left_out) == ["00000001.png"]


def test_photos_elsewhere_and_behind_links(project, tmp_path):
    (project / "images").rename(tmp_path / "card")
    with pytest.raises(InputError, match=r"holds none of the project's 6 photos.*--images"):
        read_scene(project)
    assert len(read_scene(project, SceneConfig(images=str(tmp_path / "card"))).views) == 6
    os.symlink(tmp_path / "card", project / "images")
    os.symlink(tmp_path / "card", tmp_path / "card/loop")
    assert len(read_scene(project).views) == 6


@pytest.mark.parametrize("extension", ["jpg", "png", "tif"])
def test_all_bad_photos_are_named_at_once(extension, posed, photos, tmp_path):
    posed = posed.renamed(f"{name}.{extension}" for name in ("empty", "cut", "missing", "text", "fine", "trailer"))
    save_photos(tmp_path / "images", dict(zip(posed.poses, photos.values(), strict=True)))
    empty, cut, missing, text, fine, trailer = (tmp_path / "images" / name for name in posed.poses)
    whole = read_scene(write_colmap(tmp_path, posed))
    empty.write_bytes(b"")
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    missing.unlink()
    text.write_text("<html>Not found</html>")
    trailer.write_bytes(trailer.read_bytes() + bytes(9000))
    fine.with_name(f"._{fine.name}").write_bytes(b"resource fork")

    scene = read_scene(tmp_path)
    assert [view.name for view in scene.views] == [fine.name, trailer.name] and not scene.notes
    assert set(scene.points.view_index) == {0, 1}
    expected = {empty.name: "empty", cut.name: "cut off", missing.name: "missing", text.name: "damaged"}
    assert scene.left_out.keys() == expected.keys()
    assert all(word in scene.left_out[name] for name, word in expected.items())
    with pytest.raises(InputError, match=r"4 views cannot be used: cut.*empty.*missing.*text"):
        read_scene(tmp_path, SceneConfig(strict=True))
    for view in whole.views:
        if view.name in expected:
            with pytest.raises(PhotoError) as raised:
                load_photo(view, 0)
            assert raised.value.subject == view.name


def corner_mask():
    mask = np.full((240, 320), 255, np.uint8)
    mask[:60, :80] = 0
    return mask


@pytest.mark.parametrize(
    "name",
    [
        "masks/00000000.png.png",
        "masks/00000000.png",
        "images/00000000_mask.JPG",
        "images/00000000.mask.png",
        "masks/all.png",
    ],
)
def test_masks_are_found_and_warped_with_the_photo(name, folder, posed):
    document = writers.nerfstudio_transforms(replace(posed, distortion=(-0.2, 0, 0, 0)))
    writers.write(folder / "transforms.json", json.dumps(document))
    unmasked = read_scene(folder)
    save_photos(folder, {name: corner_mask()})
    if name == "masks/all.png":
        document["frames"][0]["mask_path"] = name
        writers.write(folder / "transforms.json", json.dumps(document))
    scene = read_scene(folder)
    assert scene.notes == ("1 of 6 photos have a mask",)
    assert scene.views[0].stamp != unmasked.views[0].stamp and scene.views[1].stamp == unmasked.views[1].stamp
    valid = to_stored_photo(scene.views[0], load_photo(scene.views[0], 0).valid)
    assert not valid[:59, :79].any() and valid[2:-2, 81:-2].all() and valid[61:-2, 2:-2].all()
    assert read_scene(folder, SceneConfig(use_masks=False)).views[0].mask is None


def test_masks_of_zeros_and_ones_at_another_size_in_another_place(project, tmp_path):
    save_photos(tmp_path / "elsewhere", {"00000000.png": corner_mask()[::4, ::4] // 255})
    view = read_scene(project, SceneConfig(masks=str(tmp_path / "elsewhere"))).views[0]
    assert np.mean(load_photo(view, 0).valid != (corner_mask() > 0)) < 1e-4


def test_a_mask_folder_that_matches_no_photo_is_an_error(project):
    with pytest.raises(InputError, match="no mask for any photo: it holds no images"):
        read_scene(project, SceneConfig(masks=str(project / "typo")))
    save_photos(project / "masks", {"other.png": corner_mask()})
    with pytest.raises(InputError, match=r"no mask for any photo: it holds other\.png.*00000000\.png\.png"):
        read_scene(project)


def test_masks_outside_the_project_are_not_taken(posed, tmp_path):
    blank_photos(tmp_path / "project", posed.poses, posed.size)
    save_photos(tmp_path / "masks", {"00000000.png": corner_mask()})
    assert read_scene(write_colmap(tmp_path / "project", posed)).views[0].mask is None


def test_a_damaged_or_misshapen_mask_leaves_its_view_out(project):
    save_photos(project / "masks", {"00000000.png": corner_mask().T})
    (project / "masks/00000001.png").write_text("no image")
    first, second = read_scene(project).left_out.values()
    assert "its mask is 240x320" in first and "its mask 00000001.png is damaged" in second
