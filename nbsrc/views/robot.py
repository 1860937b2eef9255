"""Animates the planar robots with matplotlib, so that no OpenGL or screen is needed."""

import base64
import io

import matplotlib.pyplot as plt
import mujoco
import numpy as np
from IPython.display import HTML, display
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from PIL import Image

from nbsrc.views.style import GREY, PALETTE, caption


def limbs(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    """Each capsule as a segment seen from the side: [limb, end, (x, z)]."""
    capsules = model.geom_type == mujoco.mjtGeom.mjGEOM_CAPSULE
    half = data.geom_xmat.reshape(-1, 3, 3)[capsules, :, 2] * model.geom_size[capsules, 1:2]
    centre = data.geom_xpos[capsules]
    return np.stack([centre - half, centre + half], axis=1)[..., ::2]


def animate(lanes: dict[str, np.ndarray], seconds_per_frame: float, text: str) -> None:
    """Show robots side by side in time, each given as `limbs` by frame, as a GIF with a caption."""
    figure, axes = plt.subplots(
        len(lanes), squeeze=False, sharex=True, figsize=(8, 0.5 + 1.1 * len(lanes)), dpi=90
    )
    x, bodies = np.concatenate([frames[..., 0].ravel() for frames in lanes.values()]), []
    for ax, title, colour in zip(axes[:, 0], lanes, (GREY, *PALETTE), strict=False):
        bodies.append(
            ax.add_collection(
                LineCollection([], colors=colour, linewidths=3, capstyle="round", animated=True)
            )
        )
        ax.set(
            xlim=(x.min() - 0.2, x.max() + 0.2),
            ylim=(0, 1.1),
            yticks=[],
            title=title,
            aspect="equal",
        )
        ax.spines["left"].set_visible(False)
    axes[-1, 0].set_xlabel("distance (m)")
    canvas, pictures = FigureCanvasAgg(figure), []
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)
    for poses in zip(*lanes.values(), strict=True):
        canvas.restore_region(background)
        for body, pose in zip(bodies, poses, strict=True):
            body.set_segments(pose)
            figure.draw_artist(body)
        pictures.append(Image.fromarray(np.array(canvas.buffer_rgba())).convert("RGB"))
    plt.close(figure)
    # All frames have the same few colours, and choosing a palette for each would take seconds.
    palette = pictures[0].quantize(32, Image.Quantize.MAXCOVERAGE)
    pictures = [picture.quantize(palette=palette, dither=Image.Dither.NONE) for picture in pictures]
    gif = io.BytesIO()
    pictures[0].save(
        gif,
        "GIF",
        save_all=True,
        append_images=pictures[1:],
        duration=1000 * seconds_per_frame,
        loop=0,
        optimize=False,
    )
    source = base64.b64encode(gif.getvalue()).decode()
    display(
        HTML(f'<img alt="An animation; its caption follows" src="data:image/gif;base64,{source}">')
    )
    caption(text)
