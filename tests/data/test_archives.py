import gzip
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from fsl_jax import UserError
from tests.data.layouts import load, split_folders


def packed(tmp_path, format):
    return Path(shutil.make_archive(tmp_path / "data", format, split_folders(tmp_path / "data")))


@pytest.mark.parametrize("format", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_a_truncated_archive_is_refused(format, tmp_path):
    archive = packed(tmp_path, format)
    archive.write_bytes(archive.read_bytes()[:3000])
    with pytest.raises(UserError, match="not a whole zip or tar"):
        load(archive)


def test_a_tar_cut_between_members_is_refused(tmp_path):
    with tarfile.open(archive := packed(tmp_path, "tar")) as tar:
        end = tar.getmembers()[-1].offset
    archive.write_bytes(archive.read_bytes()[:end])
    with pytest.raises(UserError, match="not a whole zip or tar"):
        load(archive)


def test_a_wrong_gzip_checksum_is_noticed(tmp_path):
    archive = packed(tmp_path, "gztar")
    content = archive.read_bytes()
    archive.write_bytes(content[:-8] + bytes(4) + content[-4:])
    with pytest.raises(UserError, match="not a whole zip or tar"):
        load(archive)


def test_a_web_page_is_called_one(tmp_path):
    (tmp_path / "cifar100.zip").write_text("<!DOCTYPE html><title>Quota exceeded</title>")
    with pytest.raises(UserError, match=r"cifar100.zip is a web page \(HTML\)"):
        load(tmp_path / "cifar100.zip")


@pytest.mark.parametrize("name", ["../ant/0.png", "/ant/0.png", "train/../../0.png", "..\\0.png"])
def test_a_member_outside_the_archive_is_refused(name, tmp_path):
    with zipfile.ZipFile(archive := packed(tmp_path, "zip"), "a") as zipped:
        zipped.writestr(name, b"")
    with pytest.raises(UserError, match="lies outside the archive"):
        load(archive)


def test_a_link_out_of_a_tar_is_not_followed(tmp_path):
    link = tarfile.TarInfo("train/ant/2.png")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "data/train/bee/0.png")
    with tarfile.open(archive := packed(tmp_path, "tar"), "a") as tar:
        tar.addfile(link)
    with pytest.raises(UserError, match="links to no file in it"):
        load(archive)


def test_expansion_past_the_limit_is_refused_from_the_header(tmp_path):
    member = tarfile.TarInfo("ant/0.png")
    member.size = 2**31
    (tmp_path / "bomb.tgz").write_bytes(gzip.compress(member.tobuf()))
    with pytest.raises(UserError, match="expands past the limit: 1 GiB or 200 times"):
        load(tmp_path / "bomb.tgz")


def test_names_as_macos_and_powershell_zip_them(tmp_path):
    root = split_folders(tmp_path / "data")
    with zipfile.ZipFile(archive := tmp_path / "data.zip", "w") as zipped:
        for file in root.rglob("*.png"):
            zipped.write(file, "\\".join(file.relative_to(root).parts).replace("é", "@@@"))
    archive.write_bytes(archive.read_bytes().replace(b"caf@@@", "cafe\u0301".encode()))
    assert load(archive).splits["val"].class_names == ["café noir"]
