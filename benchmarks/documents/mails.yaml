# Texts and values are model-written and model-labelled.
- id: mail-01
  model: Meeting
  text: |
    From: Helen Marsh <helen@example.com>
    To: Tom Reed, Priya Vale
    Sent: 6 January 2025 08:12
    Subject: Budget review

    Hi both,

    I'd like to go through the first-quarter numbers with you on 14 January 2025 at 10:30. I have
    booked the room called Juniper for 45 minutes. Please send me your forecasts by 10 January 2025,
    so that I can merge them beforehand.

    Helen
  expected:
    organizer: Helen Marsh
    date: "2025-01-14"
    start_time: "10:30"
    duration_minutes: 45
    room: Juniper
    attendees: [Tom Reed, Priya Vale]
- id: mail-02
  model: Meeting
  text: |
    Subject: Updated invitation: Launch checklist

    This event has been moved.

    Guests: Ada Finch; Luis Moreno; Kim Sato
    Where: video call only, https://meet.example.com/launch
    Length: 90 minutes
    Was: Mar 4, 2025, 9:00 AM
    Now: Mar 6, 2025, 2:00 PM
    Organizer: Victor Hale

    Note from the organizer: sorry for the shuffle, the test build slipped by two days. Reply Yes, No or Maybe.
  expected:
    organizer: Victor Hale
    date: "2025-03-06"
    start_time: "14:00"
    duration_minutes: 90
    room: null
    attendees: [Ada Finch, Luis Moreno, Kim Sato]
- id: mail-03
  model: Meeting
  text: |
    Dear Samuel Okoro,

    Thank you for your letter of 2 September 2024. I would be glad to discuss the lease with you in
    person. Please ask at reception for Atrium, which is our meeting room on the ground floor. One
    hour should be enough. We will start at 09:15 on the 19th of September 2024; the building opens
    at 08:30.

    Yours sincerely,
    Margaret Ellery
  expected:
    organizer: Margaret Ellery
    date: "2024-09-19"
    start_time: "09:15"
    duration_minutes: 60
    room: Atrium
    attendees: [Samuel Okoro]
- id: mail-04
  model: Meeting
  text: |
    from: Jo Brandt <jo@example.com>
    subject: quick retro

    hey, calling a short one about the outage we had on 2025-06-02. 20 mins, no slides. i need
    Mina Park and Eli Stone there, nobody else (Carl Weiss is on holiday, so i'm not inviting him).
    room: Fishbowl. let's do 16:40 on 2025-06-05, right after the deploy window closes. bring your
    notes, i'll bring biscuits
  expected:
    organizer: Jo Brandt
    date: "2025-06-05"
    start_time: "16:40"
    duration_minutes: 20
    room: Fishbowl
    attendees: [Mina Park, Eli Stone]
- id: mail-05
  model: SupportTicket
  text: |
    From: Greta Holm <greta.holm@example.com>
    To: help@example.com
    Subject: Teapot in pieces

    Hello,

    My order 5582019 came this morning, and the teapot is cracked from the spout to the base. The box
    looked as if somebody had sat on it. I don't want another one; please just give me my $34.50 back.
    You can reach me on 555-0142 after four.

    Greta Holm
  expected:
    customer_name: Greta Holm
    customer_email: greta.holm@example.com
    phone: "555-0142"
    order_id: "5582019"
    problem: damaged
    wants_refund: true
- id: mail-06
  model: SupportTicket
  text: |
    Ben, can you take this one? It came to the sales inbox. -- Alice

    ---------- Forwarded message ----------
    From: Ravi Nair <rnair@example.com>
    To: sales@example.com

    I ordered blue hiking boots and you sent me a pair of red sandals. I am not after a refund, I just
    need the right boots before my trip in June. The packing slip gives the order as A-77310 and the
    article as 40912.
  expected:
    customer_name: Ravi Nair
    customer_email: rnair@example.com
    phone: null
    order_id: A-77310
    problem: wrong_item
    wants_refund: false
- id: mail-07
  model: SupportTicket
  text: |
    Subject: CHARGED TWICE!!

    This is the third time I am writing. My bank statement shows two charges of $12.99 for one month
    of your magazine. I want the second one refunded TODAY. I have no order number, because you never
    sent one. Your hotline, 555-0100, just plays music. Call me on 555-0177 or write to
    walt.b@example.com.

    A very tired subscriber,
    Walter Birch
  expected:
    customer_name: Walter Birch
    customer_email: walt.b@example.com
    phone: "555-0177"
    order_id: null
    problem: billing
    wants_refund: true
- id: mail-08
  model: SupportTicket
  text: |
    From: noreply@example.com
    Subject: New contact form entry #3318

    Message: Good afternoon. It has been three weeks and the seed trays have still not arrived. My
    neighbours haven't seen them either. Could you send them again? I would much rather have the trays
    than the money.
    Order: 00930475
    Telephone: +1 555 0119
    E-mail: lucia.f@example.com
    Name: Lucia Ferro
    Newsletter: no
  expected:
    customer_name: Lucia Ferro
    customer_email: lucia.f@example.com
    phone: "+1 555 0119"
    order_id: "00930475"
    problem: not_delivered
    wants_refund: false
- id: mail-09
  model: Shipment
  text: |
    Subject: It's on its way!

    Good news, Nina Calder: your order 661204 left our warehouse in Stonebury on Oct 7, 2024, and
    should reach you in Westhaven on Oct 10, 2024. It travels with Swiftgull in 2 parcels, weighing
    6.4 kg together. Follow them with the tracking number SG40817265. Somebody has to be at home to
    sign for the delivery.

    Happy unpacking!
  expected:
    carrier: Swiftgull
    tracking_number: SG40817265
    recipient: {name: Nina Calder, city: Westhaven}
    delivery_date: "2024-10-10"
    parcels: 2
    weight_kg: 6.4
    signature_required: true
- id: mail-10
  model: Shipment
  text: |
    Subject: DISPATCH ADVICE 2025-02-17

    This is an automatic message. Do not reply.

    SIGNATURE ON DELIVERY : not required
    GROSS WEIGHT          : 118.25 kg
    PARCELS               : 12
    CONSIGNOR             : Ironbark Hardware, Northwick
    CONSIGNEE             : Peter Lowell, 9 Quarry Lane, Millbrook
    DELIVERY DATE         : to be confirmed
    TRACKING              : RF00392218
    CUSTOMER REF          : PL77120045
    CARRIER               : Redwing Freight
  expected:
    carrier: Redwing Freight
    tracking_number: RF00392218
    recipient: {name: Peter Lowell, city: Millbrook}
    delivery_date: null
    parcels: 12
    weight_kg: 118.25
    signature_required: false
- id: mail-11
  model: Shipment
  text: |
    Hi Marco,

    Yes, I sent the quilt yesterday, all in one parcel. It's addressed to your sister, Elena Rossi, in
    Eastmere, as you wanted. They'll leave it on the porch, no signature needed. The man at Pigeonpost
    said it will be delivered on the 21st of December 2024. Tracking is PP73310984.

    > Has it gone out yet? Her birthday is on 23 December 2024.
    > Marco
  expected:
    carrier: Pigeonpost
    tracking_number: PP73310984
    recipient: {name: Elena Rossi, city: Eastmere}
    delivery_date: "2024-12-21"
    parcels: 1
    weight_kg: null
    signature_required: false
- id: mail-12
  model: Shipment
  text: |
    Subject: Your delivery has been rescheduled

    We are sorry: a storm has closed our Northwick depot. Shipment BX15506742 (three parcels), first
    planned for 11 April 2025, will now arrive on 15 April 2025. As the contents are insured for
    $1,500.00, the driver will ask for a signature.

    Deliver to:
    Yusuf Demir
    30 Kiln Street
    Stonebury

    Thank you for shipping with Boxwell.
  expected:
    carrier: Boxwell
    tracking_number: BX15506742
    recipient: {name: Yusuf Demir, city: Stonebury}
    delivery_date: "2025-04-15"
    parcels: 3
    weight_kg: null
    signature_required: true
- id: mail-13
  model: OutOfOffice
  text: |
    Subject: Automatic reply: Contract draft

    Thank you for your message. I am on vacation from 28 July 2025 and will be back at my desk on
    11 August 2025. Mail is not being forwarded. For contracts, please write to Ian Frost
    (ian.frost@example.com); for anything about invoices, to Zoe Lamb (zoe.lamb@example.com). In a real
    emergency, try my mobile, 555-0163.

    Clara Benton
    Legal | Office 555-0110
  expected:
    sender_name: Clara Benton
    reason: vacation
    back_on: "2025-08-11"
    contacts:
      - {name: Ian Frost, email: ian.frost@example.com}
      - {name: Zoe Lamb, email: zoe.lamb@example.com}
    mobile: "555-0163"
- id: mail-14
  model: OutOfOffice
  text: |
    From: Anders Pike <anders@example.com>
    Subject: Away (tiny new boss at home)

    Our daughter arrived on May 3, 2025, and I am on parental leave, learning to do everything with
    one hand. I haven't fixed a day for my return yet, and my phone is off. All my projects are in the
    excellent care of Maya Quinn, whom you can reach at mquinn@example.com.
  expected:
    sender_name: Anders Pike
    reason: parental_leave
    back_on: null
    contacts:
      - {name: Maya Quinn, email: mquinn@example.com}
    mobile: null
- id: mail-15
  model: OutOfOffice
  text: |
    *** AUTO-REPLY ***

    Who can help while I am away:
    - press: Leo Grant, press@example.com
    - orders: Sara Wynn, orders@example.com
    - lab access: Hugo Bell, lab@example.com

    I return on Nov 18, 2024. Until then I am attending a packaging conference, where I speak on
    Nov 14, 2024. If you are there too, text my mobile (555-0188) and we'll have a coffee.

    Tessa Moor
  expected:
    sender_name: Tessa Moor
    reason: conference
    back_on: "2024-11-18"
    contacts:
      - {name: Leo Grant, email: press@example.com}
      - {name: Sara Wynn, email: orders@example.com}
      - {name: Hugo Bell, email: lab@example.com}
    mobile: "555-0188"
