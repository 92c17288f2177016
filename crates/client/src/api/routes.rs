//! Turns the table of routes into methods.

/// Declares for each route a method of `Api`, a type that stands for the route, and a method for each option.
macro_rules! routes {
    ($(
        $(#[$doc:meta])*
        $name:ident($($part:ident: $part_type:ty),*) -> Call<$route:ident, $answer:ty> {
            $method:ident $path:literal
            $(body($body:ident: $body_type:ty))?
            $(query($($option:ident: $option_type:ty),+))?
            $(headers($($header:ident = $header_name:literal: $header_type:ty),+))?
        }
    )+) => {
        impl Api<'_> {$(
            $(#[$doc])*
            #[doc = concat!("\n\n`", stringify!($method), " /api/v1", $path, "`")]
            pub fn $name(self, $($part: $part_type,)* $($body: &$body_type)?) -> Call<$route, $answer> {
                Call::new(self.0, Method::$method, $path, &[$(&$part),*])$(.body($body))?
            }
        )+}

        $(
            #[doc = concat!("Stands for the route of [`Api::", stringify!($name), "`].")]
            #[derive(Debug)]
            #[non_exhaustive]
            pub struct $route;

            #[allow(clippy::extra_unused_lifetimes, reason = "only some options borrow")]
            impl<T> Call<$route, T> {
                $($(
                    #[doc = concat!("Sets the parameter `", stringify!($option), "`.")]
                    pub fn $option<'a>(self, value: impl Into<Option<$option_type>>) -> Self {
                        self.query(stringify!($option), value.into())
                    }
                )+)?
                $($(
                    #[doc = concat!("Sets the header `", $header_name, "`.")]
                    pub fn $header<'a>(self, value: impl Into<Option<$header_type>>) -> Self {
                        self.header($header_name, value.into())
                    }
                )+)?
            }
        )+

        /// Each route's name, method, path and options, for the test that compares them with the OpenAPI document.
        #[doc(hidden)]
        pub const ROUTES: &[(&str, &str, &str, &[&str])] = &[$((
            stringify!($name),
            stringify!($method),
            $path,
            &[$($(stringify!($option),)+)? $($($header_name,)+)?],
        )),+];
    };
}
