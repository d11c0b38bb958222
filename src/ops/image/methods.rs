//! The methods that the builders of images and of videos share.

#[rustfmt::skip]
macro_rules! pixel_methods {($builder:ty) => {
    step_methods! {
        $builder:
        /// To a height and width, or, for one number, to that shorter side. Options: `max_size`, `interpolation`.
        resize(size);
        /// This part. What lies outside the image is 0.
        crop(top, left, height, width);
        /// The middle.
        center_crop(size);
        /// A part from anywhere. Options: `padding`, `pad_if_needed`, `fill`, `padding_mode`.
        random_crop(size);
        /// A part of random area and ratio, resized. Options: `scale`, `ratio`, `interpolation`.
        random_resized_crop(size);
        /// A margin for all sides, for across and down, or for left, top, right and bottom. Options: `fill`, `padding_mode`.
        pad(padding);
        /// Swaps left and right.
        horizontal_flip();
        /// Swaps top and bottom.
        vertical_flip();
        /// Swaps left and right, with the probability 0.5.
        random_flip();
        /// Swaps top and bottom, with the probability 0.5.
        random_vertical_flip();
        /// Anticlockwise, in degrees. Options: `interpolation`, `expand`, `fill`.
        rotate(angle);
        /// By an angle from a range, or up to one number either way. Options: those of `rotate`.
        random_rotation(degrees);
        /// Turns clockwise. Options: `translate` in pixels, `scale`, `shear`, `interpolation`, `fill`.
        affine(angle);
        /// Options: `translate` as shares of the sides, the ranges `scale` and `shear`, `interpolation`, `fill`.
        random_affine(degrees);
        /// Moves four points `[x, y]` to four others. Options: `interpolation`, `fill`.
        perspective(startpoints, endpoints);
        /// Moves the corners inwards, with the probability 0.5. Options: `distortion_scale`, `interpolation`, `fill`.
        random_perspective();
        /// Puts the image on a larger canvas, with the probability 0.5. Options: `fill`, `side_range`.
        random_zoom_out();
        /// 0 gives black, and 1 no change.
        brightness(factor);
        /// 0 gives one grey, and 1 no change.
        contrast(factor);
        /// 0 gives greys, and 1 no change.
        saturation(factor);
        /// Turns the colours by -0.5 to 0.5 of the circle.
        hue(factor);
        /// 0 blurs, and 1 is no change.
        sharpness(factor);
        /// The four in random order, each by a factor from a range, or up to one number from no change.
        color_jitter(brightness, contrast, saturation, hue);
        /// To 1 channel, or 3 equal ones.
        grayscale(num_output_channels);
        /// To greys in as many channels, with the probability 0.1.
        random_grayscale();
        /// Keeps the highest bits.
        posterize(bits);
        /// Inverts the values from this one up.
        solarize(threshold);
        /// Flattens the histogram of each channel.
        equalize();
        /// Stretches each channel to the whole range.
        autocontrast();
        /// The negative.
        invert();
        /// With an odd size, or a width and height. Option: `sigma`.
        gaussian_blur(kernel_size);
        /// Adds normal noise, on the scale from 0 to 1. Options: `mean`, `sigma`.
        gaussian_noise();
        /// Overwrites a part, with the probability 0.5. It may follow `normalize`. Options: `scale`, `ratio`, `value`.
        random_erasing();
        /// Options: `num_ops`, `magnitude`, `num_magnitude_bins`, `interpolation`, `fill`.
        rand_augment();
        /// TrivialAugment's wide form. Options: `num_magnitude_bins`, `interpolation`, `fill`.
        trivial_augment();
        /// With the policy `"imagenet"`, `"cifar10"` or `"svhn"`. Options: `interpolation`, `fill`.
        auto_augment(policy);
        /// To `float32` of channels, height and width, by statistics from 0 to 1. Options: `layout`, `dtype`.
        normalize(mean, std);
    }
    option_methods! {
        $builder:
        /// The chance that the last step applies to a row.
        probability as p;
        /// `"nearest"` or `"bilinear"`; for resizing, also `"nearest_exact"`, `"bicubic"` or `"lanczos"`.
        interpolation;
        /// The value of new pixels: one, or one for each channel.
        fill;
        /// The most that the longer side may be.
        max_size;
        /// A margin to add before cropping.
        padding;
        /// Whether to pad an image that is smaller than the crop.
        pad_if_needed;
        /// `"constant"`, `"edge"`, `"reflect"` or `"symmetric"`.
        padding_mode;
        /// The range of the part's share of the area, or the zoom of an affine map.
        scale;
        /// The range of the part's aspect ratio.
        ratio;
        /// Whether the canvas grows to hold the turned image.
        expand;
        /// How far to move, across and down.
        translate;
        /// The slant, in degrees.
        shear;
        /// How far the corners may move, from 0 to 1.
        distortion_scale;
        /// The range of the canvas's sides, as multiples of the image's.
        side_range;
        /// The standard deviation. For a blur, it may be a range.
        sigma;
        /// The mean of the noise.
        mean;
        /// What is written over the part: one number, one for each channel, or `"random"`.
        value;
        /// How many changes are made.
        num_ops;
        /// Their strength, counted in bins.
        magnitude;
        /// How many strengths there are.
        num_magnitude_bins;
        /// `"CHW"` or `"HWC"`.
        layout;
        /// `"float32"`, `"float16"` or `"bfloat16"`. The last is held in `u16`, as Arrow lacks it.
        dtype;
    }
}}
pub(crate) use pixel_methods;
