_target_: monoreg.data.datasets.shapes3d.Shapes3D
path: null  # 3dshapes.h5; by default under MONOREG_DATA, or downloaded
cache: null  # the folder for its unpacked images
