_target_: monoreg.models.vision.vae.ConvVAE
latents: 10
width: 16
hidden: 256
