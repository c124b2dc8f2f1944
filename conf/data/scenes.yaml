_target_: monoreg.data.datasets.scenes.Scenes
size: 32
