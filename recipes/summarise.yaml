description: The power spectra, ℓ1-norm and peak counts of your map files.

settings:
  maps: ???           # a file, a glob or a list
  pixel_arcmin: null  # needed unless the files state it
  order: null         # ring or nested, for HEALPix files that do not state it
  variable: null      # needed if a file holds several maps
  dims: null          # such as [sample, y, x]; by default a third axis of up to six counts redshift bins
  along: sample       # or channel, if each file is one redshift bin
  observed: ???       # true if the maps already hold shape noise, false to add it
  sigma_e: ???        # per shear component
  n_gal: ???          # per arcmin² and bin
  mask: null          # a file, or {path: ..., variable: ...}
  bands: 4
  seed: 0

sources:
  maps:
    files: $maps
    pixel_arcmin: $pixel_arcmin
    order: $order
    variable: $variable
    dims: $dims
    along: $along
    observed: $observed

prepare:
  - add_noise: {sigma_e: $sigma_e, n_gal: $n_gal, seed: $seed}
  - mask: {mask: $mask}
    when: $mask
  - demean

arms:
  cl: [cl]
  l1:
    - starlet: {bands: $bands}
    - l1
  peaks:
    - starlet: {bands: $bands}
    - peaks
