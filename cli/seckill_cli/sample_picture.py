"""A product picture for the demo, drawn here so that the project ships no photograph."""

import pyvips

_LACES = "".join(
    f'<path d="M{x - 20} {y - 26}l-26 58" stroke="#fff" stroke-width="15" stroke-linecap="round"/>'
    f'<circle cx="{x - 49}" cy="{y + 40}" r="9" fill="#7d1608"/>'
    for x, y in ((596, 500), (648, 532), (700, 562), (752, 589), (804, 612))
)
_TREAD = "".join(f'<path d="M{x} 826l-10 22" stroke="#14161f" stroke-width="9"/>' for x in range(230, 900, 46))
_UPPER = (
    "M158 720C138 640 150 540 186 452C196 428 222 426 238 446C282 506 366 530 430 488C462 466 474 430 484 396"
    "C492 368 524 362 544 384C610 480 740 566 880 612C980 642 1066 660 1076 730L1000 790L200 780Z"
)
_DRAWING = f"""
<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 1200 1200" width="1600" height="1600">
  <radialGradient id="wall" cx=".5" cy=".42" r=".8">
    <stop stop-color="#fff3e6"/><stop offset="1" stop-color="#f6c9a8"/>
  </radialGradient>
  <linearGradient id="knit" x2=".5" y2="1">
    <stop stop-color="#ff7a3d"/><stop offset="1" stop-color="#dc2a1c"/>
  </linearGradient>
  <linearGradient id="foam" x2="0" y2="1">
    <stop offset=".35" stop-color="#fff"/><stop offset="1" stop-color="#ddd8d4"/>
  </linearGradient>
  <radialGradient id="shade">
    <stop stop-color="#7a3410" stop-opacity=".45"/><stop offset="1" stop-color="#7a3410" stop-opacity="0"/>
  </radialGradient>
  <pattern id="mesh" width="16" height="16" patternUnits="userSpaceOnUse" patternTransform="rotate(30)">
    <circle cx="8" cy="8" r="2.4" fill="#7d1608" opacity=".25"/>
  </pattern>
  <clipPath id="upper"><path d="{_UPPER}"/></clipPath>
  <rect width="1200" height="1200" fill="url(#wall)"/>
  <circle cx="600" cy="570" r="410" fill="#fff" opacity=".45"/>
  <ellipse cx="610" cy="950" rx="470" ry="48" fill="url(#shade)"/>
  <g transform="translate(10 -20) rotate(-9 600 640)">
    <path d="M196 452L168 392q-6-22 16-26t28 14l24 70Z" fill="#232738"/>
    <path d="M220 440C300 452 400 430 490 396L470 540H250Z" fill="#14161f"/>
    <path d="{_UPPER}" fill="url(#knit)"/>
    <g clip-path="url(#upper)" fill="none">
      <path d="{_UPPER}" fill="url(#mesh)"/>
      <path d="M130 540C230 560 310 640 340 780H120Z" fill="#232738"/>
      <path d="M140 562C220 582 290 650 318 770" stroke="#697090" stroke-width="3" stroke-dasharray="10 8"/>
      <path d="M960 620C920 660 904 710 910 790H1100V620Z" fill="#b81f14"/>
      <path d="M976 630C938 668 922 714 928 780" stroke="#ffb499" stroke-width="3" stroke-dasharray="10 8"/>
      <path d="M500 380C570 500 720 596 880 636" stroke="#232738" stroke-width="58" stroke-linecap="round"/>
      <path d="M226 436C276 512 368 536 434 494C466 472 478 432 488 392" stroke="#232738" stroke-width="30"/>
      <path d="M392 668l132-74-14 52 190 14-150 56 16-44Z" fill="#fff"/>
    </g>
    {_LACES}
    <path d="M140 790q4 56 70 58H860C980 846 1070 810 1092 750Z" fill="#2c3145"/>
    {_TREAD}
    <path d="M150 690C300 690 420 742 600 748C780 754 960 750 1074 708C1100 720 1102 756 1078 774
      C1020 812 940 824 850 824H190C128 824 116 730 150 690Z" fill="url(#foam)"/>
    <path d="M150 752C300 746 420 790 620 792" fill="none" stroke="#cfc8c3" stroke-width="5" stroke-linecap="round"/>
    <rect x="190" y="774" width="150" height="24" rx="12" fill="#ff7a3d"/>
  </g>
</svg>"""


def sample_picture() -> bytes:
    """A running shoe, as a JPEG."""
    picture: bytes = pyvips.Image.svgload_buffer(_DRAWING.encode()).flatten().jpegsave_buffer(Q=92)
    return picture
