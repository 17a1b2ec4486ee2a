"""Write the pictures in this folder with Pillow, and the pixels that Pillow and torchvision make of them.

NAME.rgba has the upright pixels of the picture NAME. The files in resized/ have RGB pixels.
Needs Pillow 12, torchvision, and ImageMagick's `convert` for what Pillow cannot write.
"""

import subprocess
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2.functional import resize

HERE = Path(__file__).parent
ORIENTATION = 0x0112


def drawing(width, height, mode="RGB"):
    """Blocks of random colors with sharp edges, which show any difference in resizing."""
    blocks = np.random.default_rng(width).integers(256, size=(height // 9 + 1, width // 7 + 1, 4))
    blocks[..., 3] = np.clip(blocks[..., 3] * 2 - 128, 0, 255)
    pixels = blocks.repeat(9, 0).repeat(7, 1)[:height, :width]
    return Image.fromarray(pixels.astype(np.uint8)).convert(mode)


def turned(orientation):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    return exif


def write(name, picture, **options):
    picture.save(HERE / name, **options)
    write_pixels(name)


def write_pixels(name):
    picture = ImageOps.exif_transpose(Image.open(HERE / name))
    if picture.mode == "I;16":  # which Pillow's conversion would clip
        picture = Image.fromarray((np.array(picture) >> 8).astype(np.uint8))
    (HERE / f"{name}.rgba").write_bytes(picture.convert("RGBA").tobytes())


def write_formats():
    rgb, rgba = drawing(23, 19), drawing(23, 19, "RGBA")
    for mode in "RGB", "RGBA", "L", "LA", "P", "1":
        write(f"{mode.lower()}.png", rgba.convert(mode))
    write("palette-alpha.png", rgba.quantize(8), bits=4)
    write("color-key.png", rgb, transparency=rgb.getpixel((0, 0)))
    write("gray16.png", Image.fromarray(np.array(rgb.convert("L")).astype(np.uint16) * 256 + 77))
    write("turned.png", rgb, exif=turned(6))
    for name, flags in ("rgba16.png", ["-define", "png:bit-depth=16"]), ("adam7.png", ["-interlace", "PNG"]):
        subprocess.run(["convert", HERE / "rgba.png", "-strip", *flags, HERE / name], check=True)
        write_pixels(name)
    for mode in "RGB", "L", "CMYK":
        write(f"{mode.lower()}.jpg", rgb.convert(mode))
    write("progressive.jpg", rgb, progressive=True)
    for orientation in range(2, 9):
        write(f"turned{orientation}.jpg", rgb, exif=turned(orientation), xmp=b"<x/>")
    write("lossy.webp", rgb)
    write("lossless.webp", rgba, lossless=True, exif=turned(8))
    write("animated.webp", rgba, save_all=True, append_images=[rgb.rotate(90)], lossless=True)
    write("animated.gif", rgb, save_all=True, append_images=[rgb.rotate(90)])
    write("transparent.gif", rgb.quantize(16), transparency=3, interlace=True)


def write_resized():
    """Qwen's processor blends over white and resizes with torchvision. Kimi's resizes with Pillow first."""
    (HERE / "resized").mkdir(exist_ok=True)
    rgba = drawing(150, 70, "RGBA")
    rgba.save(HERE / "resized/source.png")
    over_white = Image.alpha_composite(Image.new("RGBA", rgba.size, "white"), rgba).convert("RGB")
    for width, height in (64, 32), (192, 96):
        pixels = torch.tensor(np.array(over_white)).permute(2, 0, 1)
        result = resize(pixels, [height, width], InterpolationMode.BICUBIC, antialias=True)
        result.permute(1, 2, 0).numpy().tofile(HERE / f"resized/qwen-{width}.rgb")
    for width, height in (150, 70), (82, 38):
        pixels = np.array(rgba.resize((width, height), Image.Resampling.BICUBIC))
        y, x = np.indices((height, width)) // 8
        board = np.where((x + y) % 2, 180, 255).astype(np.uint8)[..., None]
        alpha = pixels[..., 3:].astype(np.float32) / 255
        blended = (alpha * pixels[..., :3] + (1 - alpha) * board).astype(np.uint8)
        padded = np.pad(blended, ((0, -height % 28), (0, -width % 28), (0, 0)))
        padded.tofile(HERE / f"resized/kimi-{width}.rgb")


def write_for_models():
    drawing(170, 95).save(HERE / "small.png")
    drawing(170, 95).rotate(180).save(HERE / "small-other.png")
    drawing(200, 390).save(HERE / "tall.jpg", quality=30)
    drawing(640, 400).save(HERE / "large.webp", lossless=True)


if __name__ == "__main__":
    write_formats()
    write_resized()
    write_for_models()
